"""Makes media with each provider's own SDK, or its documented HTTP calls. It prints what each call gave."""

import base64
import hashlib
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from elevenlabs.client import ElevenLabs
from elevenlabs.types import SpeechToTextChunkResponseModel
from luma_agents import Luma
from openai import OpenAI
from openrouter import OpenRouter
from runwayml import RunwayML

TAG, RECORDING, *CALLS = sys.argv[1:]
# A reply that does not fit the SDK's own types is an error.
STRICT = {"_strict_response_validation": True}
openai, runway, luma, eleven = OpenAI(**STRICT), RunwayML(**STRICT), Luma(**STRICT), ElevenLabs()
xai = OpenAI(base_url="https://api.x.ai/v1", api_key=os.environ["XAI_API_KEY"])
router = OpenRouter(api_key=os.environ["OPENROUTER_API_KEY"], retry_config=None)
http = httpx.Client(timeout=60)


def until(ask, has_ended):
    while not has_ended(answer := ask()):
        time.sleep(0.05)
    return answer


def fetch(url, **options):
    return http.get(url, **options).raise_for_status()


def runway_output(task):
    return fetch(
        until(lambda: runway.tasks.retrieve(task.id), lambda each: each.status == "SUCCEEDED").output[0]
    ).content


def runway_video(prompt):
    photo = "https://example.invalid/bunny.jpg"
    return runway_output(
        runway.image_to_video.create(
            model="gen4_turbo", prompt_image=photo, ratio="1280:720", prompt_text=prompt, duration=2
        )
    )


def runway_image(prompt):
    return runway_output(runway.text_to_image.create(model="muse_image", prompt_text=prompt, ratio="auto"))


def luma_output(**request):
    task = luma.generations.create(**request)
    return fetch(until(lambda: luma.generations.get(task.id), lambda each: each.output).output[0].url).content


def luma_image(prompt):
    return luma_output(prompt=prompt, aspect_ratio="16:9")


def luma_video(prompt):
    return luma_output(prompt=prompt, model="ray-3.2", type="video", video={"resolution": "360p"})


def bfl_image(prompt):
    key = {"x-key": os.environ["BFL_API_KEY"]}
    task = http.post("https://api.bfl.ai/v1/flux-kontext-pro", headers=key, json={"prompt": prompt})
    url = task.raise_for_status().json()["polling_url"]
    done = until(lambda: fetch(url, headers=key).json(), lambda each: each["status"] == "Ready")
    return fetch(done["result"]["sample"]).content


def eleven_speech(prompt):
    return b"".join(eleven.text_to_speech.convert("v1", text=prompt, model_id="eleven_v4"))


def eleven_stream(prompt):
    return b"".join(eleven.text_to_speech.stream("v1", text=prompt))


def eleven_timestamps(prompt):
    return base64.b64decode(eleven.text_to_speech.convert_with_timestamps("v1", text=prompt).audio_base_64)


def eleven_transcript(prompt):
    with Path(RECORDING).open("rb") as file:
        reply = eleven.speech_to_text.convert(model_id="scribe_v2", file=file, language_code=prompt)
    SpeechToTextChunkResponseModel.model_validate(reply.model_dump())


def xai_image(prompt):
    return fetch(xai.images.generate(model="grok-imagine-image-2.0", prompt=prompt).data[0].url).content


def xai_video(prompt):
    key = {"Authorization": f"Bearer {xai.api_key}"}
    request = {"model": "grok-imagine-video-1.5", "prompt": prompt, "duration": 1}
    task = http.post("https://api.x.ai/v1/videos/generations", headers=key, json=request).raise_for_status()
    url = f"https://api.x.ai/v1/videos/{task.json()['request_id']}"
    return fetch(
        until(lambda: fetch(url, headers=key).json(), lambda each: "video" in each)["video"]["url"]
    ).content


def openai_speech(prompt):
    return openai.audio.speech.create(model="tts-1", voice="alloy", input=prompt).content


def openai_transcript(prompt):
    with Path(RECORDING).open("rb") as file:
        assert openai.audio.transcriptions.create(model="gpt-transcribe", file=file, prompt=prompt).text


def openai_subtitles(prompt):
    with Path(RECORDING).open("rb") as file:
        return openai.audio.transcriptions.create(
            model="whisper-1", file=file, prompt=prompt, response_format="srt"
        ).encode()


def openai_streamed_image(prompt):
    request = {"model": "gpt-image-2.6-flare", "size": "256x256", "quality": "low", "partial_images": 2}
    *partials, last = openai.images.generate(prompt=prompt, stream=True, **request)
    assert len(partials) == 2
    return base64.b64decode(last.b64_json)


def router_image(prompt):
    return base64.b64decode(router.images.generate(model="acme/paint", prompt=prompt).data[0].b64_json)


def router_video(prompt):
    videos = router.video_generation
    job = videos.generate(model="acme/film", prompt=prompt, duration=1)
    until(lambda: videos.get_generation(job_id=job.id), lambda each: each.status == "completed")
    return videos.get_video_content(job_id=job.id).read()


def router_speech(prompt):
    return router.tts.create_speech(model="acme/voice", input=prompt, response_format="mp3").read()


def outcome(name):
    try:
        made = globals()[name](f"{name} {TAG}")
    except Exception as error:  # noqa: BLE001
        reply = getattr(error, "response", None)
        return {"error": f"{error!r} {getattr(error, 'body', '')} {reply.text if reply else ''}"}
    return {"sha256": made and hashlib.sha256(made).hexdigest()}


with ThreadPoolExecutor(8) as pool:
    print(json.dumps(dict(zip(CALLS, pool.map(outcome, CALLS), strict=True))))
