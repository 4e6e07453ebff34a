"""Writes a plan's body as an SDK would, with the bytes of each input in its place. It all blocks."""

import base64
import json
import mimetypes
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, cast

import httpx

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import short
from counterfoil.providers.profile import Profile
from counterfoil.providers.selectors import spell
from counterfoil_submitter.requests import media_types
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body
from counterfoil_submitter.requests.forms import Input
from counterfoil_submitter.requests.json_bodies import json_pieces


@dataclass(frozen=True)
class Encoded:
    content_type: str
    body: Body


def _body_of(pieces: Iterator[bytes]) -> Body:
    body = Body()
    for piece in pieces:
        body.append(piece)
    return body


def typed(file: Input, store: ArtifactStore) -> Input:
    with store.open(file.digest) as content:
        head = content.read(media_types.HEAD_BYTES)
    return Input(file.digest, media_types.media_type_of(head) or media_types.UNKNOWN)


def file_name(file: Input) -> str:
    return short(file.digest, 12) + (mimetypes.guess_extension(file.media_type, strict=False) or "")


def as_file(file: Input, store: ArtifactStore) -> Encoded:
    with store.open(file.digest) as content:
        return Encoded(file.media_type, _body_of(iter(lambda: content.read(PIECE_BYTES), b"")))


def as_json(fields: object, profile: Profile, store: ArtifactStore, urls: Mapping[str, str]) -> Encoded:
    """`urls` has, by their digests, the inputs that go as links."""

    def pieces(value: object, field: str) -> Iterator[bytes]:
        if isinstance(value, dict):
            yield b"{"
            for index, (name, child) in enumerate(value.items()):
                yield b"," * bool(index) + json.dumps(name).encode() + b":"
                yield from pieces(child, name)
            yield b"}"
        elif isinstance(value, list):
            yield b"["
            for index, child in enumerate(value):
                yield b"," * bool(index)
                yield from pieces(child, field)
            yield b"]"
        elif not isinstance(value, Input):
            yield from json_pieces(value)
        elif value.digest in urls and field not in profile.base64_fields:
            yield json.dumps(urls[value.digest]).encode()
        else:
            is_bare = field in profile.base64_fields
            yield b'"' if is_bare else f'"data:{typed(value, store).media_type};base64,'.encode()
            with store.open(value.digest) as content:
                # Three bytes make four characters, so these pieces join without padding.
                while piece := content.read(3 * PIECE_BYTES):
                    yield base64.b64encode(piece)
            yield b'"'

    return Encoded("application/json", _body_of(pieces(fields, "")))


def _parts(value: object, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for step, child in value.items():
            yield from _parts(child, f"{name}[{step}]" if name else step)
    elif isinstance(value, list):
        for child in value:
            yield from _parts(child, f"{name}[]")
    elif value is not None:
        yield name, value


def as_form(fields: object, store: ArtifactStore) -> Encoded:
    with ExitStack() as open_files:
        parts: list[tuple[str, httpx._types.FileTypes]] = []
        for name, value in _parts(fields, ""):
            if isinstance(value, Input):
                file = typed(value, store)
                content = cast(IO[bytes], open_files.enter_context(store.open(file.digest)))
                parts.append((name, (file_name(file), content, file.media_type)))
            else:
                parts.append((name, (None, (spell(value) or "").encode())))
        request = httpx.Request("POST", "/", files=parts)
        assert isinstance(request.stream, httpx.SyncByteStream)
        return Encoded(request.headers.get("content-type", ""), _body_of(iter(request.stream)))
