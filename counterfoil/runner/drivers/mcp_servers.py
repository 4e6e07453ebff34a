"""An agent's MCP servers, in the form in which the agent can start them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterfoil.formats.agents import Agent
from counterfoil.runner import commands

CONFIG_VARIABLE = "COUNTERFOIL_MCP_CONFIG"


@dataclass(frozen=True)
class StdioServer:
    name: str
    command: str
    args: list[str]
    env: dict[str, str]


def servers_of(agent: Agent, project: Path, environment: Mapping[str, str]) -> list[StdioServer]:
    """MCP clients pass on few variables of their own, so each server is given all of the agent's."""
    servers = []
    for name, server in agent.mcp_servers.items():
        command, *args = commands.resolve(server.command, project)
        servers.append(StdioServer(name, command, args, {**environment, **server.env}))
    return servers


def write_config(servers: Sequence[StdioServer], folder: Path) -> dict[str, str]:
    """Writes the file that most MCP clients read, and gives the variable that names it."""
    if not servers:
        return {}
    entries = {each.name: {"command": each.command, "args": each.args, "env": each.env} for each in servers}
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": entries}, indent=2))
    return {CONFIG_VARIABLE: str(path)}
