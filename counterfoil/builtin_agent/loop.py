"""The work on one prompt: ask the model, use the tools that it calls, and ask again."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx

from counterfoil.builtin_agent.chat import ChatClient, ModelFailed, ProxyRefused, ToolCall
from counterfoil.builtin_agent.history import History, instructions
from counterfoil.builtin_agent.settings import AgentSettings, Json
from counterfoil.builtin_agent.tools import Tool, ToolFailed, builtin_tools, fold_output

MAX_REQUESTS = 50
# Of whole logs in one turn's events. It keeps a model that prints too much under the limit on output.
_MAX_LOGGED_BYTES = 4 << 20
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


@dataclass(frozen=True)
class AgentSession:
    history: History
    workspace: Path
    mcp_servers: list[Json]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


class AgentLoop:
    def __init__(
        self, settings: AgentSettings, session: AgentSession, send_update: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._settings, self._session, self._send_update = settings, session, send_update
        self._tools = {tool.name: tool for tool in builtin_tools(session.workspace)}
        self._log_bytes_left = _MAX_LOGGED_BYTES

    async def run(self, prompt: str) -> str:
        """Gives ACP's reason for stopping."""
        heartbeat = asyncio.create_task(self._send_heartbeats())
        # Closed by hand, since an error that passed through an MCP client would come out in a group.
        running = AsyncExitStack()
        try:
            for server in self._session.mcp_servers:
                await self._start_mcp_server(server, running)
            self._session.history.add({"role": "user", "content": prompt})
            client = await running.enter_async_context(httpx.AsyncClient())
            return await self._converse(ChatClient(self._settings, client))
        except ProxyRefused as refusal:
            await self._send_message(str(refusal))
            return "refusal"
        finally:
            await running.aclose()
            heartbeat.cancel()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._settings.heartbeat_seconds)
            await self._send_update({"sessionUpdate": "agent_thought_chunk", "content": _text("")})

    async def _start_mcp_server(self, server: Json, running: AsyncExitStack) -> None:
        from counterfoil.builtin_agent.mcp_tools import tools_of

        try:
            tools = await tools_of(server, self._session.workspace, running)
        except Exception as error:
            raise ModelFailed(f"the MCP server {server['name']!r} did not start: {error!r}") from error
        self._tools |= {tool.name: tool for tool in tools}

    async def _converse(self, chat: ChatClient) -> str:
        history, system = self._session.history, instructions(self._session.workspace)
        definitions = [tool.definition for tool in self._tools.values()]
        for _ in range(MAX_REQUESTS):
            reply = await chat.complete([system, *history.messages], definitions)
            await self._send_message(reply.text)
            results = [await self._handle_call(call) for call in reply.calls]
            # Together, so that a cancelled turn leaves no call without its result.
            history.add(reply.message, *results)
            if not reply.calls:
                return _STOP_REASONS.get(str(reply.finish_reason), "end_turn")
        return "max_turn_requests"

    async def _send_message(self, text: str) -> None:
        if text:
            await self._send_update({"sessionUpdate": "agent_message_chunk", "content": _text(text)})

    async def _handle_call(self, call: ToolCall) -> Json:
        tool = self._tools.get(call.name)
        started: Json = {"title": call.name, "kind": tool.kind if tool else "other", "status": "in_progress"}
        started["rawInput"] = call.arguments if call.arguments is not None else json.dumps(call.as_sent)
        await self._send_update({"sessionUpdate": "tool_call", "toolCallId": call.id, **started})
        try:
            status, output = "completed", await self._run_tool(tool, call)
        except ToolFailed as failure:
            status, output = "failed", str(failure)
        shown = fold_output(output, self._session.workspace) or "[no output]"
        ended: Json = {"status": status, "content": [{"type": "content", "content": _text(shown)}]}
        if output and shown != output and (size := len(json.dumps(output))) <= self._log_bytes_left:
            self._log_bytes_left -= size
            ended["rawOutput"] = output
        await self._send_update({"sessionUpdate": "tool_call_update", "toolCallId": call.id, **ended})
        return {"role": "tool", "tool_call_id": call.id, "content": shown}

    async def _run_tool(self, tool: Tool | None, call: ToolCall) -> str:
        if tool is None:
            raise ToolFailed(f"There is no tool {call.name!r}. There are: {', '.join(self._tools)}.")
        if call.arguments is None:
            raise ToolFailed(f"The arguments must be one JSON object. They were: {call.as_sent}")
        return await tool.run(call.arguments)
