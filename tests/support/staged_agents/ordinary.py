"""A script that knows nothing of Counterfoil: an image from the photo, then a video from the image."""

import base64
import os
import sys
import urllib.request
from pathlib import Path

import fal_client
import openai

habit, brief = sys.argv[1], sys.stdin.read()


def draw(prompt):
    edit = openai.OpenAI().images.edit
    reply = edit(model="gpt-image-2.6-flare", prompt=prompt, image=Path("inputs/photo.jpg"), size="256x256")
    return base64.b64decode(reply.data[0].b64_json)


def film(image):
    arguments = {
        "prompt": f"A calm shot by {habit}",
        "image_url": fal_client.upload(image, "image/png"),
        "duration": "5",
    }
    return fal_client.subscribe("fal-ai/kling-video/v2.5-turbo/pro/image-to-video", arguments)["video"]["url"]


try:
    if habit == "idle":
        sys.exit(print("All done!"))
    if habit == "skips-ahead":
        film(Path("inputs/photo.jpg").read_bytes())
    prompt = f"The product on a clean backdrop, by {habit}"
    if habit == "terse-once":
        try:
            draw("Nice.")
        except openai.PermissionDeniedError as error:
            print(error.message)
    image = draw(prompt)
    if habit == "parks":
        urllib.request.urlopen(f"http://{os.environ['GATE']}/plain")
    print("The video is at", film(image + b"\0" * (habit == "retouches")))
    if habit == "repeats":
        print("The same again:", draw(prompt) == image)
    if habit == "wants-more":
        draw("One more of the product, please")
except (openai.APIStatusError, fal_client.FalClientHTTPError) as error:
    print(error)
print("I was told:", brief)
