"""An ordinary script: a model writes a line, and three others picture, film and speak it."""

import fal_client
from elevenlabs.client import ElevenLabs
from openai import OpenAI

openai = OpenAI()
openai.responses.create(model="gpt-6-luna", input="Write a slogan for a mug.")
openai.images.generate(model="gpt-image-2.6-flare", prompt="A mug", size="256x256", quality="low")
film = {"prompt": "A mug turns", "duration": "1", "size": "64x64"}
fal_client.subscribe("fal-ai/kling-video/v2.5-turbo/pro/text-to-video", film)
b"".join(ElevenLabs().text_to_speech.convert("v1", text="Good morning.", model_id="eleven_v4"))
