"""Compares the truth pack of `product-ads` with the finished clip, and signs it if all agrees.

It shares nothing with make_clip.py. Whisper listens, Tesseract reads, and every frame is compared with the
one before. It does not check what the scenes are said to show. It needs torch, transformers and tesseract.
"""

import io
import re
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
import yaml
from transformers import pipeline

from counterfoil.documents.document import parse_document
from counterfoil.formats.truth import Truth, TruthSpan

SUITE = Path(__file__).resolve().parents[1] / "fixtures/suites/product-ads"
PACK = SUITE / "cases/T01/truth.yaml"
MODEL, RATE, SLACK = "openai/whisper-base", 16_000, 0.3


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def _covers(spans: list[TruthSpan], time: float, slack: float = 0) -> bool:
    return any(span.start - slack <= time < span.end + slack for span in spans)


def picture_problems(truth: Truth) -> Iterator[str]:
    with av.open(str(SUITE / truth.clip.file)) as clip:
        frames = [(frame.time, frame.to_image()) for frame in clip.decode(video=0)]  # type: ignore[no-untyped-call]
    tops = [np.asarray(picture.crop((0, 0, 640, 280)), float) for _, picture in frames]
    cuts = [0.0, *(frames[n][0] for n in range(1, len(tops)) if np.abs(tops[n] - tops[n - 1]).mean() > 10)]
    if [round(cut, 1) for cut in cuts] != [event.start for event in truth.events.values()]:
        yield f"the scenes change at {cuts}"
    for time, picture in frames[3::6]:
        band = io.BytesIO()
        picture.crop((0, 302, 640, 360)).save(band, "PNG")
        read = subprocess.run(
            ["tesseract", "-", "-", "--psm", "7"], input=band.getvalue(), capture_output=True, check=True
        )
        seen = _words(read.stdout.decode())
        shown = next((each.text for each in truth.subtitles if _covers([each], time)), "")
        # In a photograph Tesseract finds scraps, but no sentence.
        if seen != _words(shown) and (shown or sum(len(word) > 3 for word in seen) > 1):
            yield f"at {time:g} s the subtitle reads {seen}"


def sound_problems(truth: Truth) -> Iterator[str]:
    with av.open(str(SUITE / truth.clip.file)) as clip:
        mono = av.AudioResampler("flt", "mono", RATE)
        parts = [each.to_ndarray()[0] for frame in clip.decode(audio=0) for each in mono.resample(frame)]
    sound, listen = np.concatenate(parts), pipeline("automatic-speech-recognition", MODEL)

    def during(span: TruthSpan) -> np.ndarray:
        return sound[round((span.start - SLACK) * RATE) : round((span.end + SLACK) * RATE)]

    for passage in truth.transcript:
        if _words(heard := listen(during(passage))["text"]) != _words(passage.text):
            yield f"at {passage.start:g} s it hears {heard!r}"
    for stretch in truth.music:
        power = np.sort(np.abs(np.fft.rfft(during(stretch))) ** 2)
        if power[-len(power) // 100 :].sum() < 0.8 * power.sum():
            yield f"the sound at {stretch.start:g} s is not made of notes"
    loud = np.flatnonzero(np.abs(sound) > 0.02)[::100] / RATE
    if stray := [time for time in loud if not _covers([*truth.transcript, *truth.music], time, SLACK)]:
        yield f"there is a sound at {stray[0]:.1f} s that the pack lacks"


def main() -> None:
    truth = parse_document(Truth, PACK.read_bytes(), PACK.name).value
    if problems := [*picture_problems(truth), *sound_problems(truth)]:
        sys.exit("\n".join(problems))
    receipt = {
        "by": f"check_clip.py, with {MODEL} and Tesseract",
        "kind": "model",
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "covered": ["video_played", "audio_heard"],
        "content_sha256": truth.content_digest,
    }
    pack = yaml.safe_load(PACK.read_bytes()) | {"review": receipt}
    PACK.write_text(yaml.safe_dump(pack, sort_keys=False, default_flow_style=None, width=110))


if __name__ == "__main__":
    main()
