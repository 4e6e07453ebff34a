"""Splits server-sent events into JSON documents as their bytes arrive, in bounded memory."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from counterfoil_submitter.limits import MIB

# Anything longer passes unread.
EVENT_BYTES = 16 * MIB
# The last byte of one line's end, and the whole of the next. A line ends with CRLF, LF or CR.
_BLANK_LINE = re.compile(rb"\n\n|\n\r\n?|\r\r\n?")


@dataclass(frozen=True)
class Frame:
    """Bytes of the reply, as they came, with the documents that end in them."""

    raw: bytes
    documents: tuple[Mapping[str, object], ...] = ()
    # The reply says that nothing follows.
    last: bool = False


def parse_object(text: bytes) -> Mapping[str, object]:
    """What is not a JSON object says nothing about usage, and is the caller's to judge."""
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text.decode(errors="replace")), dict):
            return document
    return {}


def _event(raw: bytes) -> Frame:
    lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
    data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
    return Frame(raw, last=True) if data == b"[DONE]" else Frame(raw, (parse_object(data),))


class EventFrames:
    """Server-sent events. A frame is one whole event."""

    def __init__(self) -> None:
        self._waiting = bytearray()
        self._overlong = False

    def feed(self, piece: bytes) -> list[Frame]:
        # A blank line is three bytes at most, so two may have come already.
        start, searched, frames = 0, max(0, len(self._waiting) - 2), []
        self._waiting += piece
        for blank in _BLANK_LINE.finditer(self._waiting, searched):
            raw, start = bytes(self._waiting[start : blank.end()]), blank.end()
            frames.append(Frame(raw) if self._overlong else _event(raw))
            self._overlong = False
        if self._overlong or len(self._waiting) - start > EVENT_BYTES:
            end = max(start, len(self._waiting) - 2)
            frames.append(Frame(bytes(self._waiting[start:end])))
            start, self._overlong = end, True
        self._waiting = self._waiting[start:] if start else self._waiting
        return frames

    def finish(self) -> list[Frame]:
        raw = bytes(self._waiting)
        return [Frame(raw) if self._overlong else _event(raw)]
