"""counterfoil.yaml: the providers, models, agents and reviewers of one project."""

from typing import Literal

from pydantic import Field, field_validator

from counterfoil.documents.document import Currency, Document, Loaded, Name, parse_document
from counterfoil.formats.agents import Agent, Cluster
from counterfoil.formats.case import Item
from counterfoil.formats.reviewers import Reviewer, Webhook
from counterfoil.formats.semantic import SemanticJudge
from counterfoil.home import CONFIG_FILE
from counterfoil.providers.config import Provider


class ModelRole(Document):
    """The model that stands behind a role which a suite's items name."""

    provider: Name
    model: str = ""
    """Unset: any of the provider's that has a price."""


class Config(Document):
    currency: Currency = "USD"
    providers: dict[Name, Provider] = Field(default_factory=dict)
    roles: dict[Name, ModelRole] = Field(default_factory=dict)
    agents: dict[Name, Agent] = Field(default_factory=dict)
    reviewers: dict[Name, Reviewer] = Field(default_factory=dict)
    """Asked in this order. What none of them can decide waits for a person."""
    webhook: Webhook | None = None
    semantic_judge: SemanticJudge | None = None
    """Who gives the semantic shadow, a second opinion, on the cases that opt in."""
    isolation: Literal["sandbox", "keys_only"] | None = None
    """`sandbox` demands a sandbox, and `keys_only` declines it. By default there is one where it works."""
    kubernetes: Cluster | None = None
    """Given this, agents run as Jobs beside the deployment that --server names."""
    ack_drain_seconds: float = Field(120, gt=0, le=3600)
    """How long a receipt is awaited after its agent has gone, before the purchase is UNKNOWN."""

    @field_validator("providers", mode="before")
    @classmethod
    def _with_profiles_by_name(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        entries: dict[str, object] = {name: {} if entry is None else entry for name, entry in given.items()}
        return {
            name: {"profile": name} | each if isinstance(each, dict) else each
            for name, each in entries.items()
        }

    def role_of(self, item: Item) -> ModelRole | None:
        """An item that names no role is bought from the one provider that prices its kind."""
        if item.role:
            return self.roles.get(item.role)
        sellers = [
            name for name, each in self.providers.items() if any(p.kind == item.kind for p in each.prices)
        ]
        return ModelRole(provider=sellers[0]) if len(sellers) == 1 else None


def parse_config(data: bytes, name: str = CONFIG_FILE) -> Loaded[Config]:
    return check_references(parse_document(Config, data, name))


def check_references(config: Loaded[Config]) -> Loaded[Config]:
    for role_id, role in config.value.roles.items():
        if role.provider not in config.value.providers:
            raise config.error(("roles", role_id, "provider"), f"there is no provider {role.provider!r}.")
    for agent_id, agent in config.value.agents.items():
        if agent.provider and agent.provider not in config.value.providers:
            raise config.error(("agents", agent_id, "provider"), f"there is no provider {agent.provider!r}.")
    for name, reviewer in config.value.reviewers.items():
        if reviewer.provider and reviewer.provider not in config.value.providers:
            cause = f"there is no provider {reviewer.provider!r}."
            raise config.error(("reviewers", name, "provider"), cause)
    return config
