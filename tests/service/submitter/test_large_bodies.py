"""Bodies far larger than the memory that the submitter may use."""

import base64
import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body
from counterfoil_submitter.requests.json_bodies import LongText, read_data_uri, read_json
from tests.support.provider_requests import IMAGES, buy_image, buy_video
from tests.support.purchasing import PurchaseServices

MEGABYTES = 200
BLOCK = bytes(range(256)) * 4101


def blocks():
    return (BLOCK for _ in range(MEGABYTES))


def digest_of(pieces):
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return f"sha256:{digest.hexdigest()}"


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.usefixtures("cold_starts")
def test_uploads_and_outputs_of_200_megabytes_pass_in_less_memory(tmp_path, services, serve):
    def around(before, pieces, after):
        yield before
        yield from pieces
        yield after

    with PurchaseServices(tmp_path, practice=services.practice) as own:
        guard, source = own.attach().guard(), digest_of(blocks())
        uploaded = guard.http.post(
            "https://v3.fal.media/files/upload",
            content=blocks(),
            headers={"Authorization": f"Bearer {upload_token(guard)}"},
        )
        own.practice.fault(action="pad_output", bytes=MEGABYTES << 20)
        task = buy_video(guard, mask_url=uploaded.json()["access_url"]).json()
        with guard.http.stream("GET", guard.http.get(task["response_url"]).json()["video"]["url"]) as video:
            shown = digest_of(video.iter_bytes())
        (linked,) = guard.settled()
        assert (linked.request.inputs, linked.outputs[0].digest) == ([source], shown)
        assert linked.outputs[0].size >= MEGABYTES << 20

        inline_reply = b'{"data": [{"b64_json": "' + base64.b64encode(BLOCK) * MEGABYTES + b'"}]}'
        inline = own.attach(upstream=serve(lambda _: (200, inline_reply)).url).guard()
        as_json = around(b'{"image": "data:image/png;base64,', map(base64.b64encode, blocks()), b'"}')
        with inline.http.stream("POST", IMAGES, content=as_json):
            (submission,) = inline.settled()
        assert (submission.request.inputs, submission.outputs[0].digest) == ([source], source)

        form = own.attach(upstream=serve(lambda _: (200, {})).url).guard()
        head = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        kind = {"content-type": "multipart/form-data; boundary=x"}
        form.http.post(IMAGES, content=around(head, blocks(), b"\r\n--x--\r\n"), headers=kind)
        assert form.settled()[0].request.inputs == [source]

        status = Path(f"/proc/{own.submitter_process.process.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 < 200_000_000
    shutil.rmtree(tmp_path / "artifacts")


def upload_token(buyer):
    return buyer.http.post("https://rest.fal.ai/storage/auth/token", json={}).json()["token"]


def test_a_long_prompt_is_text_like_any_other(guard):
    prompt = 'a "hill" é\n' * 40_000
    buy_image(guard, prompt=prompt)
    plan = guard.plan(
        "openai", "images/generations", {"model": "gpt-image-1", "prompt": prompt, "size": "32x32"}
    )
    assert guard.submissions()[0].request.content_sha256 == plan.request.content_sha256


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
