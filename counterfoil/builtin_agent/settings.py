"""What the runner tells the built-in agent."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

SETTINGS_VARIABLE = "COUNTERFOIL_MODEL_AGENT"

Json = dict[str, Any]


@dataclass(frozen=True)
class AgentSettings:
    model: str
    base_url: str
    # The variable that holds the placeholder key, if the provider takes a key.
    key_variable: str | None
    options: Json
    # How often to show that it is alive while it waits for the model or a tool.
    heartbeat_seconds: float

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(**json.loads(text))
