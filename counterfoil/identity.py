"""Digests and ids, and the JSON form of the services' records."""

import getpass
import hashlib
import json
import os
import re
import secrets
from io import BufferedIOBase
from typing import Any

import msgspec
from google.protobuf.message import Message

from counterfoil.v1 import json_form
from counterfoil.v1.json_form import Record

DIGEST_PATTERN = re.compile(r"sha256:[0-9a-f]{64}")


def canonical_json(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    # JSON from outside can hold half of a surrogate pair; it goes back to the escape that it came as.
    return text.encode(errors="backslashreplace")


def digest_of_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_of_file(file: BufferedIOBase) -> str:
    return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_json(value: object) -> str:
    return digest_of_bytes(canonical_json(value))


def digest_of_record(record: Message) -> str:
    """Unset fields are left out, so a field added later does not change an old record's digest."""
    return digest_of_json(json_form.to_dict(record, with_defaults=False))


def short(digest: str, length: int = 12) -> str:
    return digest.removeprefix("sha256:")[:length]


def random_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def derived_id(prefix: str, *parts: object) -> str:
    """The same id each time for the same parts, which makes the call that carries it safe to repeat."""
    return f"{prefix}_{short(digest_of_json(parts), 16)}"


def record_to_dict(record: Message) -> dict[str, Any]:
    return json_form.to_dict(record, with_defaults=True)


def record_to_json(record: Message) -> bytes:
    """The same bytes each time for the same record."""
    return msgspec.json.format(canonical_json(record_to_dict(record)), indent=2) + b"\n"


def record_from_json(data: bytes, kind: type[Record]) -> Record:
    return json_form.from_json(data, kind)


def person_name(by: str | None) -> str:
    """The named person, or else whoever is logged in."""
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        # Containers often run as a user that has a number and no name.
        return f"uid {os.getuid()}"
