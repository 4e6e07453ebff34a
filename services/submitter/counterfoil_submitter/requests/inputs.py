"""Parses a request's body, and finds the files that it is made from."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.plan import INPUT
from counterfoil.providers.profile import Profile
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_TOO_LARGE
from counterfoil_submitter import limits
from counterfoil_submitter.refusals import Refused, too_large, unreadable
from counterfoil_submitter.requests.bodies import Body, TooLong, media_type_in, store_pieces
from counterfoil_submitter.requests.forms import InputFile, fields_of, read_multipart
from counterfoil_submitter.requests.json_bodies import (
    LongText,
    decode_base64,
    digest_of_pieces,
    pieces_of,
    read_data_uri,
    read_json,
)
from counterfoil_submitter.requests.redaction import without_secrets

_URL = re.compile(r"\s*[a-zA-Z][a-zA-Z0-9+.-]{0,20}://\S")
_FILE_FIELD = re.compile(r"(url|uri|image|video|audio|file|mask|frame)s?$", re.IGNORECASE)


@dataclass(frozen=True)
class LinkedInput:
    """A file in a request, known only by its URL."""

    url: str


@contextmanager
def refusing_unreadable() -> Iterator[None]:
    """Turns a parser's complaint into a refusal."""
    try:
        yield
    except TooLong:
        raise too_large("a request's fields, apart from its files,", limits.FIELDS_BYTES) from None
    except ValueError as error:
        raise unreadable(str(error)) from None


def read_query(query: str) -> dict[str, object]:
    return fields_of(parse_qsl(query, keep_blank_values=True))


def read_fields(body: Body, content_type: str, store: ArtifactStore) -> object:
    """A body that is neither JSON nor a form is one file. It blocks."""
    media_type = media_type_in(content_type)
    if not body.size:
        return {}
    if media_type == "multipart/form-data":
        return read_multipart(body, content_type, store)
    # curl labels JSON as a form unless it is told otherwise.
    if media_type.endswith("json") or body.read(0, limits.KIB).lstrip().startswith(b"{"):
        return read_json(body, strict=True)
    if media_type == "application/x-www-form-urlencoded":
        if body.size > limits.FIELDS_BYTES:
            raise TooLong
        return read_query(body.read(0, body.size).decode())
    return InputFile(store_pieces(store, body.pieces())[0], media_type)


def map_leaves(value: object, change: Callable[[object, str], object], field: str = "") -> object:
    """As `map_values`, for a request, which may not name an input as a plan does."""
    if isinstance(value, dict):
        if INPUT in value:
            raise ValueError(f"{INPUT} belongs in a plan; a request has the file or its URL there")
        return {name: map_leaves(child, change, name) for name, child in value.items()}
    if isinstance(value, list):
        return [map_leaves(child, change, field) for child in value]
    return change(value, field)


class Inputs:
    """The inputs of one request, in the order in which it has them."""

    def __init__(self, profile: Profile, store: ArtifactStore) -> None:
        self._profile = profile
        self.store = store
        self._text_bytes = 0
        self.count = 0
        self.urls: list[str] = []
        self.digests: list[str] = []
        self.unresolved: list[str] = []

    def find(self, fields: object) -> object:
        """Stores each inline file, and marks each URL. It blocks."""
        return map_leaves(fields, self._identify)

    def resolve(self, fields: object, links: Mapping[str, str]) -> object:
        """Plain JSON, with `{"$input": digest}` for each input whose bytes are known."""

        def resolved(value: object, field: str) -> object:
            if isinstance(value, LinkedInput):
                if value.url not in links:
                    self.unresolved.append(str(without_secrets(value.url, field)[0]))
                    return value.url
                value = InputFile(links[value.url])
            if isinstance(value, InputFile):
                self.digests.append(value.digest)
                return {INPUT: value.digest}
            if isinstance(value, LongText):
                return {"$text": digest_of_pieces(value.pieces())}
            return value

        return map_leaves(fields, resolved)

    def max_pixels(self) -> int:
        """Of the largest image among the resolved inputs, or 0. It blocks."""
        if not self.digests:
            return 0
        # Pillow is slow to import, and most requests have no need of it.
        from counterfoil.media.images import pixels_in

        most = 0
        for digest in set(self.digests):
            with self.store.open(digest) as file:
                most = max(most, pixels_in(file))
        return most

    def _identify(self, value: object, field: str) -> object:
        if isinstance(value, str | LongText):
            value = self._read_text(value, field)
        if isinstance(value, InputFile | LinkedInput):
            self.count += 1
            if self.count > limits.INPUTS:
                raise Refused(REFUSAL_REASON_TOO_LARGE, f"a request may have at most {limits.INPUTS} inputs.")
        return value

    def _read_text(self, text: str | LongText, field: str) -> object:
        is_prose = field in self._profile.text_fields
        if not is_prose and (inline := read_data_uri(text)):
            return InputFile(store_pieces(self.store, inline[1])[0], inline[0])
        if field in self._profile.base64_fields and not (isinstance(text, str) and _URL.match(text)):
            return InputFile(store_pieces(self.store, decode_base64(pieces_of(text)))[0])
        if isinstance(text, LongText):
            self._text_bytes += text.end - text.start
            if self._text_bytes > limits.FIELDS_BYTES:
                return text
            text = text.whole()
        if not is_prose and _URL.match(text) and (len(text.split()) == 1 or _FILE_FIELD.search(field)):
            self.urls.append(url := text.strip().encode(errors="replace").decode())
            return LinkedInput(url)
        return text
