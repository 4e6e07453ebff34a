"""Masks secrets in evidence. Every length is kept, so an agent's binary state stays whole."""

import base64
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# A shorter one would be found in innocent text.
MIN_SECRET_LENGTH = 6
CHUNK_BYTES = 1 << 20

_MASK = b"*"
_FRAGMENT_BYTES = 8
# Base64 is often wrapped, and may then be put in a JSON string.
_BREAK = rb"(?:\r?\n|(?:\\r)?\\n)?"
_EVENT_TEXT = re.compile(rb'"text": ?"((?:[^"\\]++|\\.)*+)"')


def _json_forms(text: str) -> set[str]:
    forms = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    # PHP also escapes the slash, and Go what is special in HTML.
    for_html = {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}
    return forms | {form.replace("/", "\\/") for form in forms} | {form.translate(for_html) for form in forms}


def _written_forms(secret: str) -> set[bytes]:
    data = os.fsencode(secret)
    in_urls = {quote(data), quote(data, safe=""), quote(data, safe="!*'()"), quote_plus(data)}
    in_urls |= {re.sub("%..", lambda escape: escape[0].lower(), form) for form in in_urls}
    in_json = _json_forms(secret)
    # An event that carries a tool's JSON output has it escaped twice.
    twice = {form for once in in_json for form in _json_forms(once)}
    return set(map(os.fsencode, {secret, *in_urls, *in_json, *twice}))


def _base64_forms(secret: str) -> Iterator[bytes]:
    """The characters that depend on the secret alone, for each of its three places in a longer text."""
    data = os.fsencode(secret)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).rstrip(b"=")
        for before in range(3):
            yield encode(bytes(before) + data)[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6]


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        values = {each for secret in secrets for each in (secret, secret.strip()) if each}
        self._written = {form for value in values for form in _written_forms(value)}
        encoded = {form for value in values for form in _base64_forms(value) if form}
        wrapped = (_BREAK.join(re.escape(bytes([each])) for each in form) for form in encoded)
        self._patterns = [re.compile(each) for each in (*map(re.escape, self._written), *wrapped)]
        self._longest = max([0, *map(len, self._written), *(5 * len(form) for form in encoded)])

    def _mask(self, original: bytes, copy: bytearray) -> None:
        """It searches the original, so that one secret's mask cannot hide another that overlaps it."""
        for pattern in self._patterns:
            for match in pattern.finditer(original):
                copy[match.start() : match.end()] = _MASK * len(match[0])

    def data(self, original: bytes) -> bytes:
        copy = bytearray(original)
        self._mask(original, copy)
        return bytes(copy)

    def text(self, original: str) -> str:
        return self.data(original.encode(errors="replace")).decode(errors="replace")

    def excerpt(self, original: bytes) -> bytes:
        """For a short text that was cut from a longer one, perhaps in the middle of a secret."""
        copy = bytearray(self.data(original))
        for start in range(len(original) - _FRAGMENT_BYTES + 1):
            if any(original[start : start + _FRAGMENT_BYTES] in form for form in self._written):
                copy[start : start + _FRAGMENT_BYTES] = _MASK * _FRAGMENT_BYTES
        return bytes(copy)

    def cut_short(self, original: bytes) -> bytes:
        """For a log that ends where its limit was reached."""
        whole, end = self.data(original), max(0, len(original) - self._longest)
        return whole[:end] + self.excerpt(whole[end:])

    def events(self, original: bytes, text: re.Pattern[bytes] = _EVENT_TEXT) -> bytes:
        """For JSON lines. A message that was streamed may have a secret in pieces, over several of them.

        The first group of `text` is one such piece.
        """
        pieces = list(text.finditer(original)) if self._patterns else []
        joined = io.BytesIO(self.data(b"".join(piece[1] for piece in pieces)))
        copy = bytearray(original)
        for piece in pieces:
            copy[piece.start(1) : piece.end(1)] = joined.read(len(piece[1]))
        self._mask(original, copy)
        return bytes(copy)

    def file(self, original: io.BufferedIOBase) -> io.BufferedIOBase:
        chunks = iter(partial(original.read, CHUNK_BYTES), b"")
        return io.BufferedReader(_Reader(self.pieces(chunks), original)) if self._patterns else original

    def pieces(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        original, copy = b"", bytearray()
        for chunk in chunks:
            original += chunk
            copy += chunk
            self._mask(original, copy)
            # The end is held back, since a secret may begin there.
            if (settled := len(original) - self._longest) > 0:
                yield bytes(copy[:settled])
                original, copy = original[settled:], copy[settled:]
        yield bytes(copy)


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], source: io.BufferedIOBase) -> None:
        self._chunks, self._source, self._chunk = chunks, source, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._chunk.readinto(buffer):
            return count
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)

    def close(self) -> None:
        self._source.close()
        super().close()
