"""Polling and downloading."""

import socket

import pytest
import yaml

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import digest_of_bytes
from counterfoil.providers.profile import builtin_profiles
from counterfoil.providers.setup import ProviderSetup, Setup
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.proxy.certificates import ProxyAuthority
from counterfoil_submitter.purchases import downloads
from counterfoil_submitter.purchases.downloads import Downloader, DownloadFailed
from counterfoil_submitter.upstream import HttpClient
from tests.support.practice_media import photo
from tests.support.provider_requests import buy_image, buy_video, eventually, reason
from tests.support.purchasing import PRICES, PurchaseServices, with_limits

ARK_TASKS = "https://ark.cn-beijing.volces.com/api/v3/contents/generations/tasks"
ARK_VIDEO = {"model": "seedance", "duration": 1, "resolution": "480p", "content": [{"text": "waves"}]}


def test_a_failed_poll_is_never_a_failed_task(services, guard):
    services.practice.fault(on="poll", action="refuse", status=404)
    task = buy_video(guard).json()
    services.practice.wait_for("poll", 2)
    assert guard.http.get(task["status_url"]).json()["status"] == "IN_QUEUE"
    assert guard.submissions()[0].state == purchase_pb2.SUBMISSION_STATE_ACKED
    services.practice.clear_faults()
    services.practice.fault(on="result", action="cut", times=1)
    assert guard.settled()[0].charge_micros == 70_000


def test_polling_honours_retry_after(services, serve):
    answers = [
        (200, {"request_id": "t"}),
        (429, {}, {"Retry-After": 1}),
        (200, {"status": "COMPLETED"}),
        (200, {}),
    ]
    upstream = serve(lambda _: answers.pop(0))
    guard = services.attach(upstream=upstream.url).guard()
    buy_video(guard)
    guard.settled()
    assert upstream.seen[2].at - upstream.seen[1].at >= 1


def test_a_status_that_the_profile_does_not_list_ends_nothing(services, serve):
    statuses = ["UNKNOWN", "SUSPENDED", "SUCCEEDED"]

    def answer(request):
        status = "PENDING" if request.command == "POST" else statuses.pop(0)
        return 200, {"output": {"task_id": "t", "task_status": status}}

    guard = services.attach(upstream=serve(answer).url).guard()
    url = "https://dashscope.aliyuncs.com/api/v1/services/aigc/video-generation/video-synthesis"
    guard.http.post(url, json={"model": "wan"})
    assert (guard.settled()[0].state, statuses) == (purchase_pb2.SUBMISSION_STATE_SUCCEEDED, [])


def test_a_poll_that_does_not_find_the_task_is_not_shown_to_the_caller(services, serve):
    statuses = {"POST": "PENDING", "GET": "UNKNOWN"}
    upstream = serve(
        lambda asked: (200, {"output": {"task_id": "t", "task_status": statuses[asked.command]}})
    )
    guard, api = services.attach(upstream=upstream.url).guard(), "https://dashscope.aliyuncs.com/api/v1"
    guard.http.post(f"{api}/services/aigc/video-generation/video-synthesis", json={"model": "wan"})
    eventually(lambda: len(upstream.seen) > 2)
    shown = guard.http.get(f"{api}/tasks/t").json()["output"]["task_status"]
    statuses["GET"] = "SUCCEEDED"
    assert (shown, guard.settled()[0].state) == ("PENDING", purchase_pb2.SUBMISSION_STATE_SUCCEEDED)


def test_a_caller_that_is_told_of_failing_polls_gets_the_same_task_when_it_asks_again(services, tmp_path):
    with PurchaseServices(
        tmp_path, practice=services.practice, env=with_limits(tmp_path, POLL_FAILURE_TIMEOUT_SECONDS=0)
    ) as impatient:
        guard = impatient.attach().guard()
        services.practice.fault(on="poll", action="refuse", status=500)
        task = buy_video(guard).json()
        services.practice.wait_for("poll", 2)
        assert "still watched" in guard.http.get(task["status_url"]).text
        assert buy_video(guard).json() == task
        assert len(services.practice.bill()) == 1


def test_a_task_is_given_up_at_the_end_of_its_window_and_keeps_its_hold(services, serve):
    profile = builtin_profiles()["replicate"].model_dump(mode="json", exclude_defaults=True)
    profile["purchases"][0]["task"]["watch_seconds"] = 0.2
    (services.folder / "brief.yaml").write_text(yaml.safe_dump(profile))
    upstream = serve(lambda _: (200, {"id": "t", "status": "processing"}))
    guard = services.attach(
        {"brief": {"profile": "brief.yaml", "prices": PRICES}}, upstream=upstream.url
    ).guard()
    guard.http.post("https://api.replicate.com/v1/predictions", json={"version": "flux"})
    (left,) = guard.settled()
    assert (left.state, left.given_up, left.held_micros) == (
        purchase_pb2.SUBMISSION_STATE_ACKED,
        True,
        40_000,
    )
    assert guard.http.get("https://api.replicate.com/v1/predictions/t").json()["status"] == "processing"


@pytest.mark.parametrize(
    ("url", "body", "status"),
    [
        (ARK_TASKS, ARK_VIDEO, "expired"),
        ("https://api.replicate.com/v1/predictions", {"version": "flux", "input": {}}, "aborted"),
    ],
)
def test_an_end_that_the_sdks_do_not_list_is_a_failure(services, guard, url, body, status):
    services.practice.fault(action="fail_task", status=status)
    guard.http.post(url, json=body)
    (submission,) = guard.settled()
    assert (submission.outcome, submission.error_code) == (purchase_pb2.OUTCOME_TASK_FAILED, status)


def test_a_download_that_is_cut_short_is_tried_again_before_the_caller_sees_the_end(services, guard):
    services.practice.fault(on="download", action="cut", times=2)
    video = guard.http.get(buy_video(guard).json()["response_url"]).json()["video"]
    (output,) = guard.submissions()[0].outputs
    assert (output.size, output.media_type) == (video["file_size"], "video/mp4")
    services.practice.expire_links()
    assert digest_of_bytes(guard.http.get(video["url"]).content) == output.digest
    assert [request["key_sha256"] for request in services.practice.requests("download")] == [None] * 3


def test_an_output_that_is_gone_is_lost_and_still_charged(services, guard):
    services.practice.fault(on="download", action="refuse", status=410)
    buy_image(guard, response_format="url")
    (submission,) = guard.settled()
    assert ("HTTP 410" in submission.outputs[0].lost, submission.charge_micros) == (True, 40_000)
    assert submission.id in guard.binding.notice()


def test_a_delete_waits_for_the_download(services, guard, in_background):
    services.practice.fault(on="download", action="hold")
    deleted = in_background(
        guard.http.delete, f"{ARK_TASKS}/{guard.http.post(ARK_TASKS, json=ARK_VIDEO).json()['id']}"
    )
    services.practice.wait_for("download")
    assert services.practice.requests("cancel") == []
    services.practice.release()
    assert deleted.result().status_code == 200
    assert guard.submissions()[0].outputs[0].digest


@pytest.mark.parametrize("redirected", [False, True])
@pytest.mark.parametrize("named", [[], ["localhost"]])
def test_a_private_address_is_fetched_only_if_the_configuration_names_it(services, serve, redirected, named):
    private = serve(lambda _: (200, photo()))
    link = f"http://localhost:{private.server_port}/a.png"
    if redirected:
        link = serve(lambda _, to=link: (302, b"", {"Location": to})).url
    services.practice.fault(action="output_url", url=link)
    guard = services.attach(
        {"openai": {"profile": "openai", "prices": PRICES, "private_output_hosts": named}}
    ).guard()
    buy_image(guard)
    (output,) = guard.settled()[0].outputs
    if named:
        assert output.digest == digest_of_bytes(photo())
    else:
        assert ("private_output_hosts" in output.lost, private.seen) == (True, [])


async def test_a_download_connects_to_the_address_that_was_checked(tmp_path, serve, monkeypatch):
    authority = ProxyAuthority(tmp_path / "ca.key")
    (tmp_path / "ca.pem").write_text(authority.pem)
    cdn = serve(lambda _: (200, b"bytes"), tls=authority.context_for("cdn.example"))
    lookups, resolve = [], socket.getaddrinfo

    def resolve_to_loopback(host, *rest, **options):
        lookups.append(host)
        return resolve("127.0.0.1", *rest, **options)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(socket, "getaddrinfo", resolve_to_loopback)
    # No test may reach a public address, so this server's own stands in for one.
    monkeypatch.setattr(downloads, "is_public", lambda address: address == "127.0.0.1")
    setup = Setup(currency="USD", providers={"fal": ProviderSetup(profile=builtin_profiles()["fal"])})
    http = HttpClient()
    account, fetcher = Account("", "fal", setup, "", None), Downloader(http, ArtifactStore(tmp_path))

    output = await fetcher.fetch(account, f"https://cdn.example:{cdn.server_port}/a", keyed=False)

    assert (output.digest, lookups) == (digest_of_bytes(b"bytes"), ["cdn.example"])
    assert cdn.seen[0].headers["Host"] == f"cdn.example:{cdn.server_port}"
    with pytest.raises(DownloadFailed, match="certificate"):
        await fetcher.fetch(account, f"https://other.example:{cdn.server_port}/a", keyed=False)
    await http.close()


def test_a_task_found_by_a_person_is_watched_and_answers_the_same_request(services, agent):
    services.practice.fault(action="drop", times=1)
    agent.permit("fal", "video")
    assert reason(buy_video(agent)) == "outcome_unknown"
    decision = ledger_pb2.Decision(
        id=agent.session.id, decided_by="a", reason="b", evidence_digest=services.store.put(b"c")
    )
    found = ledger_pb2.ResolveRequest(
        decision=decision,
        submission_id=agent.submissions()[0].id,
        resolution=ledger_pb2.RESOLUTION_FOUND,
        task_id=services.practice.bill()[0]["task_id"],
    )
    services.ledger.Resolve(found)
    (submission,) = agent.settled()
    video = agent.http.get(buy_video(agent).json()["response_url"]).json()["video"]
    assert (video["url"], len(services.practice.bill())) == (submission.outputs[0].url, 1)


def test_a_task_whose_upstream_ended_with_its_command_waits_for_the_next(services, serve):
    first = serve(lambda request: (200, {"request_id": "t"}) if request.command == "POST" else None)
    guard = services.attach(upstream=first.url, upstream_name="own").guard()
    buy_video(guard)
    guard.binding.detach()
    assert "key and upstream" in eventually(lambda: guard.submissions()[0].waiting_for)
    services.attach(upstream=serve(lambda _: (200, {"status": "COMPLETED"})).url, upstream_name="own")
    assert guard.settled()[0].state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED


def test_a_delete_cancels_a_task_that_is_still_queued(services, serve):
    task = {"id": "t", "status": "queued"}

    def answer(request):
        task["status"] = "cancelled" if request.command == "DELETE" else task["status"]
        return 200, task

    guard = services.attach(upstream=serve(answer).url).guard()
    guard.http.post(ARK_TASKS, json=ARK_VIDEO)
    assert guard.http.delete(f"{ARK_TASKS}/t", timeout=10).is_success
    (cancelled,) = guard.settled()
    assert (cancelled.error_code, cancelled.held_micros, cancelled.charge_micros) == ("cancelled", 0, 0)


def test_more_outputs_than_can_be_kept_are_not_bought(services, guard):
    assert (reason(buy_image(guard, n=257)), services.practice.requests()) == ("too_large", [])
