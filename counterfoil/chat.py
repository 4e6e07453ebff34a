"""Builds a request to an OpenAI-compatible Chat Completions endpoint, and reads its Retry-After."""

import json
from dataclasses import dataclass
from typing import Any

import httpx

from counterfoil import clock

_MAX_RETRY_DELAY_SECONDS = 60


@dataclass(frozen=True)
class ChatRequest:
    # What comes before /chat/completions.
    base_url: str
    key: str | None
    model: str | None
    messages: list[dict[str, Any]]
    # Further fields of the body, such as temperature and tools.
    options: dict[str, Any]

    def build(self, client: httpx.AsyncClient) -> httpx.Request:
        """With no timeout: a model may think for long, so the caller bounds the whole call."""
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        body = self.options | {"model": self.model, "messages": self.messages}
        # Half of a surrogate pair, which a tool may print, goes as its JSON escape.
        content = json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
        url = f"{self.base_url}/chat/completions"
        return client.build_request("POST", url, content=content, headers=headers, timeout=None)


def retry_delay(response: httpx.Response, default: float) -> float:
    seconds = clock.retry_after_seconds(response.headers.get("retry-after"))
    return default if seconds is None else min(seconds, _MAX_RETRY_DELAY_SECONDS)
