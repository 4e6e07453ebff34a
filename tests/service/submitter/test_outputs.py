"""A paid output is never given up while it can be had, is what was bought, and is stored once."""

import base64
import json
from itertools import count

import pytest
import yaml

from counterfoil.identity import digest_of_bytes
from counterfoil.providers.profile import builtin_profiles
from counterfoil.v1 import ledger_pb2, purchase_pb2, submitter_pb2
from tests.service.submitter.test_host_plans import noise
from tests.support.provider_requests import buy_image, buy_video, eventually
from tests.support.purchasing import PRICES, PurchaseServices, with_limits

PREDICTIONS = "https://api.replicate.com/v1/predictions"
PNG, MP4 = noise(8), b"\0\0\0\x18ftypmp42"


def fetch(buyer, submission):
    request = submitter_pb2.FetchRequest(
        binding_id=buyer.binding.id, submission_id=submission.id, wait_seconds=20
    )
    return buyer.services.submitter.Fetch(request)


def brief_guard(services, upstream):
    """Its tasks are watched for a fifth of a second."""
    profile = builtin_profiles()["replicate"].model_dump(mode="json", exclude_defaults=True)
    profile["purchases"][0]["task"]["watch_seconds"] = 0.2
    (services.folder / "brief.yaml").write_text(yaml.safe_dump(profile))
    return services.attach(
        {"brief": {"profile": "brief.yaml", "prices": PRICES}}, upstream=upstream.url
    ).guard()


@pytest.mark.parametrize("status", [400, 403, 404, 200])
def test_a_link_that_is_late_or_wrong_is_tried_until_it_gives_the_file(services, guard, status):
    page = {"nginx": True} if status == 200 else {}
    services.practice.fault(on="download", action="refuse", status=status, times=7, **page)
    link = buy_image(guard, response_format="url").json()["data"][0]["url"]
    (output,) = guard.submissions()[0].outputs
    assert (output.lost, output.media_type, guard.http.get(link).content[:4]) == ("", "image/png", PNG[:4])


def test_what_was_given_up_is_fetched_later(services, tmp_path):
    with PurchaseServices(
        tmp_path, practice=services.practice, env=with_limits(tmp_path, MISSING_RETRY_SECONDS=0)
    ) as impatient:
        guard = impatient.attach().guard()
        services.practice.fault(action="wrong_link")
        services.practice.fault(on="download", action="refuse", status=404, times=1)
        buy_image(guard, response_format="url")
        services.practice.clear_faults()
        services.practice.fault(on="download", action="refuse", status=404, times=1)
        buy_image(guard, response_format="url")
        wrong, late = guard.settled()
        assert [bool(each.outputs[0].lost) for each in (wrong, late)] == [True, True]

        assert "a page of HTML" in fetch(guard, wrong).failure
        (output,) = fetch(guard, late).submission.outputs
        assert (output.lost, impatient.store.read(output.digest)[:4]) == ("", PNG[:4])


def test_an_error_page_that_was_stored_as_an_output_is_replaced(services, tmp_path):
    with PurchaseServices(
        tmp_path, practice=services.practice, env=with_limits(tmp_path, MISSING_RETRY_SECONDS=0)
    ) as own:
        guard = own.attach().guard()
        services.practice.fault(on="download", action="refuse", status=404, times=1)
        buy_image(guard, response_format="url")
        (bought,) = guard.settled()
        page = {"url": bought.outputs[0].url, "digest": own.store.put(b"<html>"), "media_type": "text/html"}
        as_released = {"submission_id": bought.id, "outcome": bought.outcome, "outputs": [page]}
        own.ledger.Transact(ledger_pb2.TransactRequest(operations=[{"receipt": as_released}]))
        assert guard.submissions()[0].outputs[0].media_type == "text/html"

        (output,) = fetch(guard, bought).submission.outputs
        assert (output.media_type, own.store.read(output.digest)[:4]) == ("image/png", PNG[:4])
        assert guard.http.get(output.url).content[:4] == PNG[:4]


def test_a_link_that_has_expired_is_renewed_by_a_poll(services, serve):
    numbers = count()

    def answer(request):
        if request.path.endswith(".png"):
            return (403, b"Request has expired") if request.path == "/0.png" else (200, PNG)
        link = f"https://replicate.delivery/{next(numbers)}.png"
        return 200, {"id": "t", "status": "succeeded", "output": link}

    guard = services.attach(upstream=serve(answer).url).guard()
    link = guard.http.post(PREDICTIONS, json={"version": "1"}).json()["output"]
    assert (link, guard.http.get(link).content) == ("https://replicate.delivery/0.png", PNG)


def test_a_poll_with_no_answer_never_ends_the_watch(services, serve):
    def answer(request):
        if request.command == "POST":
            return 200, {"id": "t", "status": "starting"}
        is_back = request.at > upstream.seen[0].at + 0.5
        return (200, {"id": "t", "status": "succeeded"}) if is_back else None

    upstream = serve(answer)
    guard = brief_guard(services, upstream)
    guard.http.post(PREDICTIONS, json={"version": "1"})
    assert guard.settled()[0].state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED


@pytest.mark.parametrize("by_caller", [False, True])
def test_a_task_that_was_given_up_is_fetched_when_it_has_ended(services, serve, by_caller):
    task = {"id": "t", "status": "processing"}
    guard = brief_guard(services, serve(lambda request: (200, PNG if request.path == "/a.png" else task)))
    guard.http.post(PREDICTIONS, json={"version": "1"})
    (left,) = guard.settled()
    assert "still runs" in fetch(guard, left).failure

    task |= {"status": "succeeded", "output": "https://replicate.delivery/a.png"}
    assert guard.http.get(f"{PREDICTIONS}/t").json() == task if by_caller else not fetch(guard, left).failure
    (had,) = guard.submissions()
    assert (had.given_up, had.charge_micros, had.outputs[0].digest) == (False, 40_000, digest_of_bytes(PNG))


def test_a_first_reply_that_names_outputs_waits_for_them(services, agent):
    services.practice.fault(action="early_outputs")
    services.practice.fault(on="download", action="refuse", status=503, times=3)
    agent.permit("replicate", "image")
    code = "import replicate; print(replicate.run('a/b', input={'size': '8x8'})[0].read()[1:4].decode())"
    assert agent.run(code) == "PNG\n"


def test_a_poll_that_names_outputs_is_not_shown_before_they_are_stored(services, serve):
    task = {"id": "t", "status": "processing", "output": ["https://replicate.delivery/a.png"]}
    upstream = serve(
        lambda request: (200, {"id": "t", "status": "starting"} if request.command == "POST" else task)
    )
    guard = services.attach(upstream=upstream.url).guard()
    guard.http.post(PREDICTIONS, json={"version": "1"})
    eventually(lambda: len(upstream.seen) > 2)
    shown = guard.http.get(f"{PREDICTIONS}/t").json()
    task["status"] = "failed"
    assert ("output" in shown, guard.settled()[0].state) == (False, purchase_pb2.SUBMISSION_STATE_FAILED)


def test_fals_status_stream_follows_the_task_to_its_end(services, guard):
    services.practice.fault(action="stall_task")
    task = buy_video(guard).json()
    with guard.http.stream("GET", f"{task['status_url']}/stream?logs=0") as stream:
        statuses = (json.loads(line.removeprefix("data: "))["status"] for line in stream.iter_lines() if line)
        assert (stream.headers["content-type"], next(statuses)) == ("text/event-stream", "IN_PROGRESS")
        services.practice.release()
        assert list(statuses)[-1] == "COMPLETED"
    assert guard.submissions()[0].outputs[0].digest


@pytest.mark.parametrize("padding", [1, 300_000])
@pytest.mark.parametrize("expired", [False, True])
def test_an_input_whose_link_has_expired_goes_as_its_bytes(services, guard, expired, padding):
    services.practice.fault(action="pad_output", bytes=padding, times=1)
    first = guard.http.post("https://fal.run/a/b", json={"size": "16x16"}).json()["images"][0]["url"]
    if expired:
        services.practice.expire_links()
    assert buy_video(guard, image_url=first).is_success
    image, video = guard.settled()
    assert (video.state, video.request.inputs) == (
        purchase_pb2.SUBMISSION_STATE_SUCCEEDED,
        [image.outputs[0].digest],
    )
    assert bool(services.practice.requests("upload")) == (expired and padding > 1)


@pytest.mark.parametrize("side", [64, 400])
@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_an_output_inside_a_reply_is_stored_once(services, serve, side, prefix):
    files = [noise(side), noise(side + 1)]
    data = [{"url" if prefix else "b64_json": prefix + base64.b64encode(each).decode()} for each in files]
    guard = services.attach(upstream=serve(lambda _: (200, {"data": data, "é": 1.5})).url).guard()
    assert buy_image(guard, n=2).json() == {"data": data, "é": 1.5}
    (bought,) = guard.settled()
    assert [services.store.read(each.digest) for each in bought.outputs] == files
    assert services.store.size(bought.replies["create"].body_digest) < 500


FULL_DISK = """
import errno, pathlib
from counterfoil.artifacts.store import Incoming
write = Incoming.write
def write_unless_full(self, chunk):
    if (flag := pathlib.Path({flag!r})).exists():
        flag.write_text("met")
        raise OSError(errno.ENOSPC, "No space left on device")
    write(self, chunk)
Incoming.write = write_unless_full
"""


def test_a_reply_waits_for_room_on_a_full_disk(services, tmp_path, in_background):
    env, flag = with_limits(tmp_path), tmp_path / "full"
    (tmp_path / "sitecustomize.py").write_text(FULL_DISK.format(flag=str(flag)))
    with PurchaseServices(tmp_path, practice=services.practice, env=env) as filling:
        guard = filling.attach().guard()
        services.practice.fault(action="pad_output", bytes=2_000_000)
        flag.touch()
        reply = in_background(buy_image, guard)
        eventually(flag.read_text)
        flag.unlink()
        assert reply.result().is_success
        assert [(each.size, each.lost) for each in guard.settled()[0].outputs] == [(2_000_000, "")]
