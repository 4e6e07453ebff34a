"""Runs the examples in the installed google-genai's README as they stand, and prints how each one ended."""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import re
import time
from functools import cache
from importlib.metadata import metadata
from pathlib import Path

from google import genai
from google.genai import types
from PIL import Image

CALLS = r"interactions\.create|(generate|embed)_content|count_tokens\(\n|send_message|files\."
# These are for Vertex, start another program, or need a cache or a batch, which are refused.
ELSEWHERE = r"enterprise=True|import ClientSession|tuning_job|cached_content|myrequests|MODEL_ID"
FILES = ("document.pdf", "audio.mp3", "a11.txt", "2312.11805v3.pdf", "2403.05530.pdf")

for name in FILES:
    Path(name).write_bytes(b"practice")
Image.new("RGB", (8, 8)).save("image.png")
Path("your_image_path").write_bytes(Path("image.png").read_bytes())
Image.Image.show = lambda _: None
# A new client takes longer to make than an example to run.
genai.Client = cache(genai.Client)
pause = time.sleep
time.sleep = lambda seconds: pause(seconds / 50)


async def main():
    readme = metadata("google-genai").get_payload()
    names, ends = {"client": genai.Client(), "types": types}, []
    for example in re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE):
        if not re.search(CALLS, example) or re.search(ELSEWHERE, example):
            continue
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                result = eval(compile(example, "README", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
                if inspect.iscoroutine(result):
                    await result
            ends.append(None)
        except Exception as error:  # noqa: BLE001 - the test judges it
            ends.append(f"{type(error).__name__}: {error}")
    print(json.dumps(ends))


asyncio.run(main())
