"""One request to an OpenAI-compatible Chat endpoint, and what its reply means."""

import asyncio
import json
import os
from dataclasses import dataclass
from typing import Any

import httpx

from counterfoil.builtin_agent.settings import AgentSettings, Json
from counterfoil.chat import ChatRequest, retry_delay

# Before each further try of a request that met a rate limit or a transient failure.
_RETRY_DELAYS = (1, 4, 15)
_TRANSIENT_STATUSES = frozenset({408, 409, 429, 500, 502, 503, 504, 529})


class ModelFailed(Exception):
    """There is no answer to go on from."""


class ProxyRefused(ModelFailed):
    """The proxy would not send the request, as when a budget is spent."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    # None if the model sent anything but a JSON object.
    arguments: Json | None
    as_sent: object


@dataclass(frozen=True)
class ChatReply:
    # As it goes back to the model, with whatever else the endpoint put in it, such as reasoning.
    message: Json
    text: str
    calls: list[ToolCall]
    finish_reason: object


def _arguments(sent: object) -> Json | None:
    try:
        found = json.loads(sent or "{}") if isinstance(sent, str) else sent
        json.dumps(found, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _normalize_call(entry: Any, fallback_id: str) -> tuple[ToolCall, Json]:
    """Many endpoints refuse a history with a malformed call in it, even one that they sent."""
    entry = entry if isinstance(entry, dict) else {}
    function = entry["function"] if isinstance(entry.get("function"), dict) else {}
    name, sent = str(function.get("name") or "unnamed"), function.get("arguments")
    call = ToolCall(str(entry.get("id") or fallback_id), name, _arguments(sent), sent)
    function = {"name": name, "arguments": json.dumps(call.arguments or {}, ensure_ascii=False)}
    return call, entry | {"id": call.id, "type": "function", "function": function}


def _reply(response: httpx.Response, position: int) -> ChatReply:
    try:
        choice = response.json()["choices"][0]
        message = {name: value for name, value in choice["message"].items() if value is not None}
        entries = list(message.pop("tool_calls", []))
        content = message.get("content") or message.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(each.get("text", "") for each in content)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ModelFailed(f"the model's reply is no chat completion: {response.text[:1000]}") from None
    normalized = [_normalize_call(entry, f"call_{position}_{index}") for index, entry in enumerate(entries)]
    message["role"] = "assistant"
    if normalized:
        message["tool_calls"] = [entry for _, entry in normalized]
    else:
        message.setdefault("content", "")
    finish_reason = "content_filter" if message.get("refusal") else choice.get("finish_reason")
    return ChatReply(message, text, [call for call, _ in normalized], finish_reason)


def _failure(response: httpx.Response) -> ModelFailed:
    try:
        error = response.json()["error"]
        if response.status_code == 403 and error.get("type") == "counterfoil":
            return ProxyRefused(error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        # It is not the proxy's, and is shown as it came.
        pass
    return ModelFailed(f"the model's endpoint answered {response.status_code}: {response.text[:1000]}")


class ChatClient:
    def __init__(self, settings: AgentSettings, client: httpx.AsyncClient) -> None:
        self._settings, self._client = settings, client

    async def complete(self, messages: list[Json], tools: list[Json]) -> ChatReply:
        settings = self._settings
        key = os.environ.get(settings.key_variable or "")
        request = ChatRequest(
            settings.base_url, key, settings.model, messages, settings.options | {"tools": tools}
        )
        delays = iter(_RETRY_DELAYS)
        while not (response := await self._send(request)).is_success:
            delay = next(delays, None)
            if delay is None or response.status_code not in _TRANSIENT_STATUSES:
                raise _failure(response)
            await asyncio.sleep(retry_delay(response, delay))
        return _reply(response, len(messages))

    async def _send(self, request: ChatRequest) -> httpx.Response:
        try:
            return await self._client.send(request.build(self._client))
        except httpx.HTTPError as error:
            raise ModelFailed(f"the model could not be reached: {error!r}") from None
