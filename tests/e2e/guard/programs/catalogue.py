"""Four variations of each of 50 prompts, eight at a time, from a photo that it uploads at each start."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fal_client
import httpx

photo = fal_client.upload_file(Path(sys.argv[1]))
print(photo, flush=True)
web = httpx.Client(timeout=60)


def make(number):
    order = {"prompt": f"scene {number // 4}", "image_url": photo, "image_size": {"width": 16, "height": 16}}
    url = fal_client.subscribe("fal-ai/flux/dev", order)["images"][0]["url"]
    return hashlib.sha256(web.get(url).raise_for_status().content).hexdigest()


with ThreadPoolExecutor(8) as pool:
    for digest in pool.map(make, range(200)):
        print(digest, flush=True)
