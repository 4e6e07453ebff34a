"""The tools of an ad agent, on the providers' own SDKs."""

import base64
import urllib.request
from pathlib import Path

import fal_client
from openai import OpenAI


def make_image(prompt: str) -> str:
    """Draws a picture, and gives the name of its file."""
    drawn = OpenAI().images.generate(model="gpt-image-2.6-flare", prompt=prompt, size="256x256")
    Path("still.png").write_bytes(base64.b64decode(drawn.data[0].b64_json))
    return "still.png"


def make_video(prompt: str, image: str) -> str:
    """Animates a picture, and gives the name of the video's file."""
    arguments = {"prompt": prompt, "image_url": fal_client.encode_file(image), "duration": "5"}
    made = fal_client.subscribe("fal-ai/kling-video/v2.5-turbo/pro/image-to-video", arguments)
    urllib.request.urlretrieve(made["video"]["url"], "ad.mp4")
    return "ad.mp4"
