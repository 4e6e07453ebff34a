"""Finds the media in a request. Their tokens have little to do with their length in base64."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from counterfoil_submitter.bodies import TooLong
from counterfoil_submitter.json_bodies import LongText, decode_base64, pieces_of, read_data_uri
from counterfoil_submitter.metering.fields import Json, object_in, objects_in, spelled_either_way, text_in

# Only these are followed, since what looks like media inside a tool's arguments is read as text.
_HOLDERS = ("content", "output", "source", "parts", "functionResponse", "function_response")
_ROOTS = ("messages", "input", "system", "contents", "systemInstruction", "system_instruction")
# By a part's type: the fields that may hold its bytes.
_OPENAI_PARTS = {
    "image_url": ("url", "image_url"),
    "input_image": ("image_url",),
    "computer_screenshot": ("image_url",),
    "video_url": ("url",),
    "audio_url": ("url",),
    "input_audio": ("data",),
    "file": ("file_data",),
    "input_file": ("file_data",),
}
_OPENAI_MEDIA = dict.fromkeys(("image_url", "input_image", "computer_screenshot"), "image") | {
    "input_audio": "audio"
}
# Of base64. Speech at 6 kbit/s, read at 32 tokens a second, comes to half of what this gives.
_AUDIO_BYTES_A_TOKEN = 16
# With its sound, and with a second frame where a model samples two a second.
_FRAME_TOKENS = 2_000
_FASTEST_VIDEO = 1_000
# An `mvhd` box of either version, up to its time scale and its duration.
_MOVIE_HEADER = re.compile(rb"(?s)\x6cmvhd\0{4}.{8}(?P<short>.{8})|\x78mvhd\x01\0{3}.{16}(?P<long>.{12})")
_MOVIE_HEADER_BYTES = 40


@dataclass(frozen=True)
class Attachment:
    # How much of the request it takes up. It is 0 for a file that is only named.
    size: int
    is_image: bool
    # The most that sound or video can count for. None where the request does not show that.
    most_tokens: int | None = None


def _mp4_seconds(pieces: Iterator[bytes]) -> float | None:
    """From its movie header. No decoder is run on an agent's bytes in the process that holds the keys."""
    seen = b""
    for piece in pieces:
        seen = seen[-_MOVIE_HEADER_BYTES:] + piece
        if found := _MOVIE_HEADER.search(seen):
            scale, length = (
                struct.unpack(">II", found["short"])
                if found["short"]
                else struct.unpack(">IQ", found["long"])
            )
            return length / scale if scale and length else None
    return None


def _timed_tokens(data: str | LongText, size: int, media_type: str, frames_a_second: float) -> int | None:
    try:
        media_type, pieces = read_data_uri(data) or (media_type, decode_base64(pieces_of(data)))
        if media_type.startswith("audio"):
            return size // _AUDIO_BYTES_A_TOKEN
        seconds = _mp4_seconds(pieces) if media_type.startswith("video") else None
    except (ValueError, TooLong):
        return None
    return None if seconds is None else math.ceil((seconds + 1) * frames_a_second) * _FRAME_TOKENS


def _attachment(data: object, media_type: str, frames_a_second: float = 1) -> Iterator[Attachment]:
    is_image = media_type.startswith("image")
    if not isinstance(data, str | LongText) or next(pieces_of(data), b"").startswith((b"http:", b"https:")):
        yield Attachment(0, is_image)
    elif not (media_type.startswith("text/") or next(pieces_of(data), b"").startswith(b"data:text/")):
        size = len(data) if isinstance(data, str) else data.end - data.start
        most = None if is_image else _timed_tokens(data, size, media_type, frames_a_second)
        yield Attachment(size, is_image, most)


def _frames_a_second(part: Json) -> float:
    holders = [part, *objects_in(spelled_either_way([part], "video_metadata"))]
    rates = [holder.get("fps") for holder in holders]
    return max([1, *(rate for rate in rates if isinstance(rate, int | float) and rate < _FASTEST_VIDEO)])


def _in_part(part: Json) -> Iterator[Attachment]:
    kind, source = text_in(part.get("type")), object_in(part.get("source"))
    if kind in ("image", "document") and source.get("type") not in ("text", "content"):
        yield from _attachment(source.get("data"), text_in(source.get("media_type")) or kind)
    elif kind in _OPENAI_PARTS:
        fields = object_in(part.get(kind)) or part
        data = next((fields[name] for name in _OPENAI_PARTS[kind] if name in fields), None)
        yield from _attachment(data, _OPENAI_MEDIA.get(kind, ""), _frames_a_second(part))
    else:
        for name in ("inline_data", "file_data"):
            for blob in objects_in(spelled_either_way([part], name)):
                media_type = "".join(map(text_in, spelled_either_way([blob], "mime_type")))
                yield from _attachment(blob.get("data"), media_type, _frames_a_second(part))
        for name in _HOLDERS:
            for child in objects_in(part.get(name)):
                yield from _in_part(child)


def attachments_in(body: Json) -> list[Attachment]:
    return [found for name in _ROOTS for part in objects_in(body.get(name)) for found in _in_part(part)]
