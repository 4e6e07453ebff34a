"""An ordinary OpenAI Agents SDK program, with its one tool on an MCP server."""

import asyncio
import os
import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI


async def main():
    studio = {
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("studio_server.py"))],
        "env": dict(os.environ),
    }
    async with MCPServerStdio(studio, client_session_timeout_seconds=120) as server:
        model = OpenAIChatCompletionsModel("studio-model", AsyncOpenAI(base_url=os.environ["MODEL_URL"]))
        photographer = Agent(
            name="Photographer", instructions="Use your tools.", model=model, mcp_servers=[server]
        )
        print((await Runner.run(photographer, sys.stdin.read())).final_output)


asyncio.run(main())
