"""Bodies far larger than the memory that the submitter may use."""

import base64
import hashlib
import re
import shutil
import sys
from pathlib import Path

import pytest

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
