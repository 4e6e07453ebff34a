"""Reads forms. Each file goes to the store as it is read."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from python_multipart.multipart import MultipartParser, parse_options_header

from counterfoil.artifacts.store import ArtifactStore, Incoming
from counterfoil_submitter import limits
from counterfoil_submitter.requests.bodies import Body, TooLong, media_type_in

_MAX_PARTS = 1000


@dataclass(frozen=True)
class InputFile:
    """A file in a request, known by its bytes."""

    digest: str
    media_type: str = ""


def fields_of(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Decodes the notation for lists and objects in a form: `image[]`, `mask[url]`, a repeated name."""
    fields: dict[str, object] = {}
    for name, value in pairs:
        is_item = name.endswith("[]")
        *outer, last = re.findall(r"[^\[\]]+", name) or [name]
        if len(outer) >= limits.NESTING:
            raise ValueError(f"it nests more than {limits.NESTING} deep")
        holder = fields
        for step in outer:
            inner = holder.setdefault(step, {})
            if not isinstance(inner, dict):
                raise ValueError(f"the field {step[:60]!r} is both a value and an object")
            holder = inner
        if last not in holder:
            holder[last] = [value] if is_item else value
        elif isinstance(earlier := holder[last], list):
            earlier.append(value)
        else:
            holder[last] = [earlier, value]
    return fields


class _Parts:
    def __init__(self, store: ArtifactStore, open_files: ExitStack) -> None:
        self._store = store
        self._open_files = open_files
        self._in_memory = 0
        self.pairs: list[tuple[str, object]] = []
        self.ended = False
        self.begin()

    def begin(self) -> None:
        if len(self.pairs) >= _MAX_PARTS:
            raise ValueError(f"it has more than {_MAX_PARTS} parts")
        self._headers: dict[bytes, bytes] = {}
        self._header, self._value, self._text = b"", b"", bytearray()
        self._name = ""
        self._file: Incoming | None = None

    def _held(self, data: bytes) -> bytes:
        self._in_memory += len(data)
        if self._in_memory > limits.FIELDS_BYTES:
            raise TooLong
        return data

    def header_name(self, data: bytes, start: int, end: int) -> None:
        self._header += self._held(data[start:end])

    def header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += self._held(data[start:end])

    def header_end(self) -> None:
        self._headers[self._header.lower()] = self._value
        self._header, self._value = b"", b""

    def headers_end(self) -> None:
        _, options = parse_options_header(self._headers.get(b"content-disposition"))
        self._name = options.get(b"name", b"").decode()
        if b"filename" in options:
            self._file = self._open_files.enter_context(self._store.incoming())

    def data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(data[start:end])
        else:
            self._text += self._held(data[start:end])

    def part_end(self) -> None:
        media_type = media_type_in(self._headers.get(b"content-type", b"").decode())
        value = InputFile(self._file.commit(), media_type) if self._file else self._text.decode()
        self.pairs.append((self._name, value))
        self._open_files.close()

    def end(self) -> None:
        self.ended = True


def read_multipart(body: Body, content_type: str, store: ArtifactStore) -> dict[str, object]:
    """Raises ValueError or TooLong."""
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise ValueError("the form names no boundary")
    with ExitStack() as open_files:
        parts = _Parts(store, open_files)
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": parts.begin,
                "on_header_field": parts.header_name,
                "on_header_value": parts.header_value,
                "on_header_end": parts.header_end,
                "on_headers_finished": parts.headers_end,
                "on_part_data": parts.data,
                "on_part_end": parts.part_end,
                "on_end": parts.end,
            },
        )
        for piece in body.pieces():
            parser.write(piece)
    if not parts.ended:
        raise ValueError("the form is cut short")
    return fields_of(parts.pairs)
