"""The tools of MCP servers. The library is slow to import, so this module is loaded only for them."""

import re
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters, types

from counterfoil.builtin_agent.settings import Json
from counterfoil.builtin_agent.tools import Tool, ToolFailed


async def _call_tool(client: Client, name: str, arguments: Json) -> str:
    try:
        result = await client.call_tool(name, arguments)
    # The library raises the second for a result that breaks the tool's own schema.
    except (MCPError, RuntimeError) as error:
        raise ToolFailed(str(error)) from None
    output = "\n".join(
        each.text if isinstance(each, types.TextContent) else f"[{each.type} is not shown]"
        for each in result.content
    )
    if result.is_error:
        raise ToolFailed(output)
    return output


async def tools_of(server: Json, workspace: Path, running: AsyncExitStack) -> list[Tool]:
    """`server` is as ACP gives it. It runs until the stack closes."""
    variables = {each["name"]: each["value"] for each in server["env"]}
    start = StdioServerParameters(
        command=server["command"], args=server["args"], env=variables, cwd=workspace
    )
    client = await running.enter_async_context(Client(start))
    page = await client.list_tools()
    listed = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        listed += page.tools
    return [
        Tool(
            name=re.sub(r"[^A-Za-z0-9_-]", "_", f"{server['name']}__{each.name}")[-64:],
            description=each.description or "",
            parameters=each.input_schema,
            run=partial(_call_tool, client, each.name),
        )
        for each in listed
    ]
