"""Makes the clip that `product-ads` analyses. Its truth is what this script puts into it.

It needs espeak-ng and scikit-image. Afterwards have check_clip.py review the truth pack.
"""

import hashlib
import io
import json
import subprocess
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage import data as photographs

SUITE = Path(__file__).resolve().parents[1] / "fixtures/suites/product-ads"
SECONDS, SCENE_SECONDS, ENDING_FROM = 24, 6, 12
SIZE, FRAME_RATE, SAMPLE_RATE = (640, 360), 12, 22_050

# In order, each with the words by which a description of it is known.
SCENES = {
    "cup": ("A cup of espresso on a saucer", ["cup", "coffee", "espresso"]),
    "cat": ("A tabby cat looks at the camera", ["cat", "kitten", "tabby"]),
    "rocket": ("A rocket stands on its launch pad", ["rocket", "launch"]),
    "logo": ("A red card with the logo EMBER", ["ember", "logo", "title", "card"]),
}
SPOKEN = {
    1.0: "Every morning starts with one small cup.",
    13.0: "Now you can start the day.",
    19.0: "Order yours today.",
}
SUBTITLES = [(7.0, 10.0, "Even the cat is awake"), (13.0, 16.0, "Ninety millilitres of calm")]
MUSIC = [(6.0, 11.5)]
_CHORD_HERTZ = (262, 330, 392, 523)

Json = dict[str, Any]


def _voice(text: str) -> np.ndarray:
    said = subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "145", "--stdout", text], capture_output=True, check=True
    )
    with wave.open(io.BytesIO(said.stdout)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
    return samples[: np.flatnonzero(np.abs(samples) > 0.01)[-1]]


def _arpeggio(seconds: float) -> np.ndarray:
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    note, since = np.divmod(time, 0.25)
    hertz = np.take(_CHORD_HERTZ, note.astype(int), mode="wrap")
    wave = np.sin(2 * np.pi * hertz * since) + np.sin(4 * np.pi * hertz * since) / 3
    return np.asarray(0.3 * np.exp(-6 * since) * wave)


def sound_and_transcript() -> tuple[np.ndarray, list[Json]]:
    sound, transcript = np.zeros(SECONDS * SAMPLE_RATE, np.float32), []
    voices = {start: _voice(text) for start, text in SPOKEN.items()}
    for start, samples in (voices | {start: _arpeggio(end - start) for start, end in MUSIC}).items():
        first = round(start * SAMPLE_RATE)
        sound[first : first + len(samples)] += samples
    for start, samples in voices.items():
        transcript.append(
            {"start": start, "end": round(start + len(samples) / SAMPLE_RATE, 1), "text": SPOKEN[start]}
        )
    return sound, transcript


def pictures(start: int) -> Iterator[Image.Image]:
    card = Image.new("RGB", SIZE, "#8f2417")
    ImageDraw.Draw(card).text((320, 170), "EMBER", "#fff3df", ImageFont.load_default(96), "mm")
    shots = (photographs.coffee(), photographs.chelsea(), photographs.rocket())
    scenes = [*(ImageOps.fit(Image.fromarray(each), SIZE) for each in shots), card]
    for number in range(start * FRAME_RATE, SECONDS * FRAME_RATE):
        time = number / FRAME_RATE
        picture = scenes[int(time // SCENE_SECONDS)].copy()
        for text in (text for first, last, text in SUBTITLES if first <= time < last):
            draw = ImageDraw.Draw(picture)
            draw.rectangle((0, 300, *SIZE), "black")
            draw.text((320, 330), text, "white", ImageFont.load_default(30), "mm")
        yield picture


def encode_clip(name: str, start: int, sound: np.ndarray) -> Json:
    path = SUITE / "inputs" / name
    with av.open(str(path), "w", options={"movflags": "+faststart"}) as container:
        video = container.add_stream("libx264", FRAME_RATE, {"crf": "28"})
        video.width, video.height, video.pix_fmt = *SIZE, "yuv420p"
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=48_000)
        frame = av.AudioFrame.from_ndarray(sound[None, start * SAMPLE_RATE :], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*audio.encode(frame), *audio.encode(None)])
        for picture in pictures(start):
            container.mux(video.encode(av.VideoFrame.from_image(picture)))  # type: ignore[no-untyped-call]
        container.mux(video.encode(None))
    return {"file": f"inputs/{name}", "sha256": f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"}


def practice_answer(truth: Json, clip: Json, start: int) -> str:
    """What the practice provider says of this file. Like a real model, it counts from the file's start."""
    tracks = {name: truth[name] for name in ("subtitles", "music")}
    tracks |= {"speech": truth["transcript"], "events": truth["events"].values()}
    answer = {
        name: [
            {field: round(each[field] - start, 1) for field in ("start", "end")}
            | {field: each[field] for field in ("what", "text") if field in each}
            for each in spans
            if each["start"] >= start
        ]
        for name, spans in tracks.items()
    }
    return json.dumps({"sha256": clip["sha256"], "output": json.dumps(answer)}) + "\n"


def main() -> None:
    sound, transcript = sound_and_transcript()
    whole, ending = encode_clip("clip.mp4", 0, sound), encode_clip("clip-ending.mp4", ENDING_FROM, sound)
    starts = range(0, SECONDS, SCENE_SECONDS)
    truth = {
        "format": 1,
        "author": "make_clip.py",
        "clip": whole,
        "events": {
            name: {"start": start, "end": start + SCENE_SECONDS, "what": what, "keywords": keywords}
            for start, (name, (what, keywords)) in zip(starts, SCENES.items(), strict=True)
        },
        "transcript": transcript,
        "subtitles": [{"start": start, "end": end, "text": text} for start, end, text in SUBTITLES],
        "music": [{"start": start, "end": end} for start, end in MUSIC],
        "segments": {"ending": {"start": ENDING_FROM, "end": SECONDS, "cut": ending}},
    }
    case = SUITE / "cases/T01"
    (case / "truth.yaml").write_text(
        yaml.safe_dump(truth, sort_keys=False, default_flow_style=None, width=110)
    )
    answers = practice_answer(truth, whole, 0) + practice_answer(truth, ending, ENDING_FROM)
    (case / "practice-answers.jsonl").write_text(answers)


if __name__ == "__main__":
    main()
