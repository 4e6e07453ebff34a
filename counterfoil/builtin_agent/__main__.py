"""The built-in agent's side of ACP. It lives until its standard input closes."""

import asyncio
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, stdio_streams
from acp.connection import Connection

from counterfoil.builtin_agent.chat import ModelFailed
from counterfoil.builtin_agent.history import History
from counterfoil.builtin_agent.loop import AgentLoop, AgentSession
from counterfoil.builtin_agent.settings import SETTINGS_VARIABLE, AgentSettings, Json

_INTERNAL_ERROR = RequestError.internal_error().code


class BuiltinAgent:
    def __init__(
        self, settings: AgentSettings, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._settings = settings
        self._sessions: dict[str, AgentSession] = {}
        self._running: dict[str, asyncio.Task[str]] = {}
        self.connection = Connection(self._handle_request, writer, reader, listening=False)

    async def _handle_request(self, method: str, params: Any, _is_notification: bool) -> Json:
        match method:
            case "initialize":
                return {
                    "protocolVersion": PROTOCOL_VERSION,
                    "agentCapabilities": {"sessionCapabilities": {"resume": {}}},
                    "agentInfo": {"name": "counterfoil", "version": version("counterfoil")},
                }
            case "session/new":
                return {"sessionId": self._open(History.begin(), params)}
            case "session/resume":
                if not (history := History.find(params["sessionId"])):
                    raise RequestError.resource_not_found(params["sessionId"])
                self._open(history, params)
                return {}
            case "session/prompt":
                return {"stopReason": await self._prompt(params["sessionId"], params["prompt"])}
            case "session/cancel":
                if work := self._running.get(params["sessionId"]):
                    work.cancel()
                return {}
        raise RequestError.method_not_found(method)

    def _open(self, history: History, params: Json) -> str:
        self._sessions[history.session_id] = AgentSession(history, Path(params["cwd"]), params["mcpServers"])
        return history.session_id

    async def _prompt(self, session_id: str, blocks: list[Json]) -> str:
        async def send_update(update: Json) -> None:
            await self.connection.send_notification(
                "session/update", {"sessionId": session_id, "update": update}
            )

        prompt = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        work = asyncio.create_task(
            AgentLoop(self._settings, self._sessions[session_id], send_update).run(prompt)
        )
        self._running[session_id] = work
        await asyncio.wait([work])
        try:
            return "cancelled" if work.cancelled() else work.result()
        except ModelFailed as failure:
            raise RequestError(_INTERNAL_ERROR, str(failure)) from None


async def main() -> None:
    agent = BuiltinAgent(AgentSettings.from_text(os.environ.pop(SETTINGS_VARIABLE)), *await stdio_streams())
    async with agent.connection:
        await agent.connection.main_loop()


if __name__ == "__main__":
    asyncio.run(main())
