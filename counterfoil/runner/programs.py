"""What to start for an agent, and how to talk to it. A launcher decides where it runs."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil.formats.agents import Agent
from counterfoil.providers.setup import Setup
from counterfoil.runner import commands
from counterfoil.runner.command_driver import drive_command
from counterfoil.runner.mcp_servers import servers_of, write_config
from counterfoil.runner.model_agent.launch import settings_for
from counterfoil.runner.model_agent.settings import VARIABLE
from counterfoil.runner.transcripts import Transcript
from counterfoil.v1.runner_pb2 import TurnOrder


@dataclass(frozen=True)
class Stage:
    """Where a turn is played. Paths are the same inside a sandbox and outside it."""

    order: TurnOrder
    agent: Agent
    setup: Setup
    project: Path
    workspace: Path
    # All that the agent's process gets: the basics, what it declares, its secrets and the proxy.
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Program:
    command: list[str]
    drive: Callable[[asyncio.subprocess.Process], Awaitable[Transcript]]
    # Variables of its own, which what the agent declares overrides.
    environment: Mapping[str, str] = field(default_factory=dict)


def _acp_program(command: list[str], stage: Stage, environment: Mapping[str, str]) -> Program:
    # The protocol's library takes a second to import.
    from counterfoil.runner.acp.driver import drive_acp

    servers = servers_of(stage.agent, stage.project, stage.environment)
    return Program(
        command, lambda process: drive_acp(process, stage.order, stage.workspace, servers), environment
    )


def program_for(stage: Stage) -> Program:
    agent = stage.agent
    if stage.order.HasField("errand"):
        return Program(
            commands.for_errand(stage.order.errand.command),
            lambda it: drive_command(it, stage.order),
            {"COUNTERFOIL_PROJECT": str(stage.project)},
        )
    if agent.adapter == "model":
        settings = settings_for(agent, stage.setup, stage.order.idle_timeout_seconds)
        # With -P, no file in the workspace can stand in for a module.
        command = [sys.executable, "-P", "-m", "counterfoil.runner.model_agent"]
        return _acp_program(command, stage, {VARIABLE: settings.to_text()})
    command = commands.resolve(agent.arguments, stage.project)
    if agent.adapter == "acp":
        return _acp_program(command, stage, {})
    servers = servers_of(agent, stage.project, stage.environment)
    # No snapshot is taken of this folder, and the file has the agent's secrets in it.
    variables = write_config(servers, Path(stage.environment["TMPDIR"]))
    return Program(command, lambda process: drive_command(process, stage.order), variables)
