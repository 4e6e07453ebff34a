"""A secret is blotted out however it is written, and wherever the text around it is cut."""

import base64
import io
import json
from urllib.parse import quote, quote_plus

import pytest

from counterfoil.artifacts.redaction import CHUNK_BYTES, Redactor

SECRET = 'p@ss/wörd "9f3K"\n&7c1d0b2a55e8???>>>' * 2
REDACTOR = Redactor([SECRET])


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
    ],
)
def test_a_written_form_is_blotted_and_nothing_else(form):
    assert REDACTOR.text(f"[{form}]") == f"[{'*' * len(form.encode())}]"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
def test_base64_is_blotted_at_any_offset_and_across_lines(encode, before):
    encoded = encode(before + SECRET.encode() + b"z")
    redacted = REDACTOR.data(encoded)
    assert len(redacted) == len(encoded)
    assert b"*" * (len(SECRET.encode()) * 4 // 3 - 1) in redacted


@pytest.mark.parametrize("in_first_chunk", [0, 1, 30, len(SECRET.encode()) - 1, 600])
def test_a_secret_is_found_across_the_chunks_of_a_file(in_first_chunk):
    before = bytes(CHUNK_BYTES - in_first_chunk)
    with REDACTOR.file(io.BytesIO(before + SECRET.encode() + b"\xff" * 1000)) as file:
        assert file.read() == before + b"*" * len(SECRET.encode()) + b"\xff" * 1000


def test_a_secret_that_was_streamed_in_pieces_is_blotted_and_the_events_still_parse():
    pieces = ["It is ", *(SECRET[at : at + 4] for at in range(0, len(SECRET), 4)), "."]
    log = "".join(json.dumps({"content": {"text": piece}}) + "\n" for piece in pieces)
    events = map(json.loads, REDACTOR.events(log.encode()).splitlines())
    assert "".join(event["content"]["text"] for event in events).replace("*", "") == "It is ."


def test_a_log_that_was_cut_inside_a_secret_keeps_none_of_it():
    assert REDACTOR.cut_short(b"-" * 5000 + SECRET.encode()[:20]) == b"-" * 5000 + b"*" * 20


def test_secrets_that_overlap_are_both_blotted():
    assert Redactor(["abcdefgh", "efghijkl"]).text("<abcdefghijkl>") == "<************>"
