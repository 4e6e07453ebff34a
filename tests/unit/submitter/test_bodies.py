"""Bodies that are read and written a piece at a time."""

import base64
import errno
import io
import json
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil_submitter.proxy.output_url_rewrite import restore_output_urls
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body
from counterfoil_submitter.requests.json_bodies import LongText, read_data_uri, read_json
from tests.service.submitter.test_host_plans import noise

BLOCK = bytes(range(256)) * 4101


@settings(max_examples=40, deadline=None)
@given(st.text('"\\/aé\n', min_size=1, max_size=5), st.integers(0, 12), st.booleans())
def test_a_long_string_is_read_as_json_reads_it_wherever_its_escapes_fall(unit, shift, escaped):
    document = {"pad": "x" * shift, "long": unit * (PIECE_BYTES // len(unit) + 9), "after": ["\\", '"']}
    read = read_json(Body(json.dumps(document, ensure_ascii=escaped).encode()), strict=True)
    assert isinstance(read["long"], LongText)
    assert read | {"long": b"".join(read["long"].pieces()).decode()} == document


def test_a_data_uri_with_escaped_slashes_and_line_breaks_gives_its_bytes():
    text = json.dumps(["data:image/png;base64," + base64.encodebytes(BLOCK).decode()]).replace("/", "\\/")
    media_type, content = read_data_uri(read_json(Body(text.encode()), strict=True)[0])
    assert (media_type, b"".join(content)) == ("image/png", BLOCK)


def test_a_link_that_straddles_two_pieces_of_a_body_is_restored():
    padding = b" " * (PIECE_BYTES - 20)
    body = restore_output_urls(
        Body(padding + b"https://127.0.0.1:1/_counterfoil/token/cdn.example/a" + padding)
    )
    assert body.read(0, body.size) == padding + b"https://cdn.example/a" + padding


def test_a_body_that_the_disk_does_not_take_is_kept_in_memory(monkeypatch, tmp_path):
    class Filling(io.FileIO):
        def write(self, data):
            if self.tell() >= 1000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:1000])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Filling(tmp_path / "body", "w+"))
    content, body = noise(600), Body()
    for start in range(0, len(content), PIECE_BYTES // 3):
        body.append(content[start : start + PIECE_BYTES // 3])
    assert b"".join(body.pieces()) == content
