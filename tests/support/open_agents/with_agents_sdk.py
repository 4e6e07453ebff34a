"""An ordinary OpenAI Agents SDK program."""

import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from studio import make_image, make_video

set_tracing_disabled(True)
client = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"])
tools = [function_tool(make_image), function_tool(make_video)]
director = Agent(name="Director", model=OpenAIChatCompletionsModel("director", client), tools=tools)
print(Runner.run_sync(director, sys.stdin.read()).final_output)
