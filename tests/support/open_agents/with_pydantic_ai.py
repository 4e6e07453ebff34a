"""An ordinary pydantic-ai program."""

import os
import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from studio import make_image, make_video

model = OpenAIChatModel("director", provider=OpenAIProvider(os.environ["MODEL_URL"], os.environ["MODEL_KEY"]))
print(Agent(model, tools=[make_image, make_video]).run_sync(sys.stdin.read()).output)
