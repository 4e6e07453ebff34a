"""The readers of requests, replies and logs agree with the standard library, however the bytes arrive."""

import base64
import contextlib
import io
import json
from unittest.mock import patch

import httpx
from hypothesis import example, given
from hypothesis import strategies as st

from counterfoil.artifacts import redaction
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import digest_of_bytes
from counterfoil_submitter.model_calls.framing import JsonFrames
from counterfoil_submitter.requests import json_bodies
from counterfoil_submitter.requests.bodies import Body, TooLong
from counterfoil_submitter.requests.event_streams import EventFrames
from counterfoil_submitter.requests.forms import read_multipart
from counterfoil_submitter.requests.json_bodies import LongText, decode_base64, read_json
from tests.unit.fuzz.strategies import damaged, fuzzed, in_pieces, json_objects, json_values


def whole(value):
    if isinstance(value, LongText):
        assert b"".join(value.pieces()) == value.whole().encode()
        return value.whole()
    if isinstance(value, dict):
        return {name: whole(child) for name, child in value.items()}
    return [whole(child) for child in value] if isinstance(value, list) else value


@fuzzed
@given(json_values, st.booleans(), st.integers(12, 40))
@example("ab" + "\N{GRINNING FACE}" * 9, True, 12)
def test_long_strings_read_in_pieces_are_the_same_strings(value, escaped, piece_bytes):
    body = Body(json.dumps(value, ensure_ascii=escaped).encode())
    # Small limits put a boundary into every kind of escape.
    with patch.multiple(json_bodies, PIECE_BYTES=piece_bytes, _LONG_BYTES=40):
        assert whole(read_json(body, strict=True)) == value


@fuzzed
@given(damaged(json.dumps({"a": ["x\n" * 30, 1], "b": {"c": "é" * 40}}).encode()))
def test_damaged_json_is_refused_or_read_as_the_standard_library_reads_it(data):
    with patch.multiple(json_bodies, PIECE_BYTES=16, _LONG_BYTES=40):
        try:
            found = whole(read_json(Body(data), strict=True))
        except (ValueError, TooLong):
            return
    assert found == json.loads(data)


@fuzzed
@given(
    st.binary(), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]), st.data()
)
def test_base64_in_pieces(content, encode, data):
    assert b"".join(decode_base64(data.draw(in_pieces(encode(content))))) == content


def documents_in(frames, pieces):
    found = [*(frame for piece in pieces for frame in frames.feed(piece)), *frames.finish()]
    assert b"".join(frame.raw for frame in found) == b"".join(pieces)
    return [document for frame in found for document in frame.documents]


@fuzzed
@given(json_objects | st.lists(json_objects, max_size=3), st.sampled_from([None, 1]), st.data())
def test_a_json_reply_in_pieces(reply, indent, data):
    pieces = data.draw(in_pieces(json.dumps(reply, indent=indent, ensure_ascii=False).encode()))
    assert documents_in(JsonFrames(), pieces) == (reply if isinstance(reply, list) else [reply])


@fuzzed
@given(st.lists(json_objects.filter(bool), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_in_pieces(events, end, data):
    stream = "".join(
        f"event: x{end}data: {json.dumps(each, ensure_ascii=False)}{end}{end}" for each in events
    )
    assert list(filter(None, documents_in(EventFrames(), data.draw(in_pieces(stream.encode()))))) == events


@fuzzed
@given(damaged(b'data: {"usage": {"n": [1, "a\\"b"]}}\n\ndata: [DONE]\n\n').flatmap(in_pieces))
def test_a_damaged_reply_passes_on_unchanged(pieces):
    for frames in (EventFrames(), JsonFrames()):
        assert all(isinstance(each, dict) for each in documents_in(frames, pieces))


@fuzzed
@given(st.text(), st.binary(min_size=1), st.data())
def test_a_form_whole_or_damaged(tmp_path, prompt, photo, data):
    kind = "multipart/form-data; boundary=0f3c5a7e91"
    request = httpx.Request(
        "POST", "http://x", data={"prompt": prompt}, files={"image[]": photo}, headers={"content-type": kind}
    )
    store, sent = ArtifactStore(tmp_path), request.read()
    fields = read_multipart(Body(sent), kind, store)
    assert (fields["prompt"], fields["image"][0].digest) == (prompt, digest_of_bytes(photo))
    with contextlib.suppress(ValueError, TooLong):
        assert isinstance(read_multipart(Body(data.draw(damaged(sent))), kind, store), dict)


@fuzzed
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=6), st.binary(), st.integers(1, 30)
)
def test_a_secret_is_blotted_wherever_a_file_is_cut(secret, around, chunk_bytes):
    original, redactor = around + secret.encode() + around, redaction.Redactor([secret])
    with patch.object(redaction, "CHUNK_BYTES", chunk_bytes):
        blotted = redactor.file(io.BytesIO(original)).read()
    assert len(blotted) == len(original)
    assert secret.encode() not in blotted
