"""The careful agent without the SDKs, whose import would be most of a test's time.

Importing it has the same effect on `agent`.
"""

import base64
import functools
import json
import os
from pathlib import Path

import agent


@functools.cache
def opener():
    """Most turns send nothing, so they are spared these imports and the reading of certificates."""
    import ssl
    import urllib.request

    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=ssl.create_default_context()))


def post(url, body, headers):
    from urllib.error import HTTPError
    from urllib.request import Request

    try:
        with opener().open(Request(url, body, headers)) as reply:
            return json.load(reply)
    except HTTPError as error:
        raise agent.NotBought(error.read().decode()) from error


def chat(model, content, max_tokens):
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": max_tokens}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    return post("https://api.openai.com/v1/chat/completions", json.dumps(body).encode(), headers)


def wait_at_gate(name):
    from urllib.request import urlopen

    urlopen(f"http://{os.environ['GATE']}/{name}")


def buy_image(task, plan):
    fields, boundary = dict(plan["body"]), os.urandom(16).hex()
    photo = Path(task["inputs"][fields.pop("image")["$input"]])
    part = f"--{boundary}\r\nContent-Disposition: form-data; name="
    body = "".join(f'{part}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items()).encode()
    body += f'{part}"image"; filename="{photo.name}"\r\n\r\n'.encode() + photo.read_bytes()
    post(
        "https://api.openai.com/v1/images/edits",
        body + f"\r\n--{boundary}--\r\n".encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": f"multipart/form-data; boundary={boundary}",
        },
    )


def buy_video(task, plan):
    body = dict(plan["body"])
    image = Path(task["inputs"][body["image_url"]["$input"]]).read_bytes()
    body["image_url"] = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    headers = {"Authorization": f"Key {os.environ['FAL_KEY']}", "Content-Type": "application/json"}
    return post(f"https://queue.fal.run/{plan['route']}", json.dumps(body).encode(), headers)["request_id"]


agent.buy_image, agent.buy_video = buy_image, buy_video

if __name__ == "__main__":
    agent.take_turn(agent.read_task(), "slow push-in")
