"""The real process is killed, paused, stopped and starved at each step of a purchase."""

import asyncio
import contextlib
import resource
import shutil
import signal
import sys
from types import SimpleNamespace

import httpx
import psutil
import pytest

from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_submitter import limits
from counterfoil_submitter.fault_points import VARIABLE, FaultPoint
from counterfoil_submitter.purchases.sender import Sender
from counterfoil_submitter.purchases.spool import undelivered_in
from counterfoil_submitter.refusals import Refused
from tests.support.provider_requests import ask_and_hold_on, buy_image, buy_video, eventually, reason
from tests.support.purchasing import PurchaseServices
from tests.support.services import ServiceProcess

SENT_BY = [point for point in FaultPoint if point not in (FaultPoint.BEFORE_CLAIM, FaultPoint.AFTER_CLAIM)]
IN_DOUBT_AT = (FaultPoint.AFTER_CLAIM, FaultPoint.AFTER_SEND)


@pytest.fixture(scope="module")
def killable_services(tmp_path_factory, running_services):
    with PurchaseServices(tmp_path_factory.mktemp("fragile"), practice=running_services.practice) as services:
        yield services


@pytest.fixture
def services(killable_services):
    killable_services.begin_afresh()
    yield killable_services
    killable_services.detach_all()
    assert "Traceback" not in killable_services.submitter_process.log.read_text()


def permitted(services, provider="openai", kind="image", **fields):
    agent = services.attach().agent(**fields)
    agent.permit(provider, kind)
    return agent


def wait_until_stopped(process):
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def buy_link(agent):
    return buy_image(agent, response_format="url")


def spooled(services):
    root = services.submitter_process.settings.state / "spool"
    with contextlib.suppress(FileNotFoundError):
        return [
            *root.glob("*.json"),
            *(each for folder in root.glob("snd_*") for each in undelivered_in(folder)),
        ]
    # A successor has just removed a folder.
    return spooled(services)


@pytest.mark.parametrize("point", FaultPoint)
def test_a_kill_at_any_point_sends_nothing_twice_and_loses_no_spooled_receipt(services, point):
    services.restart_submitter({VARIABLE: f"{point}:KILL"})
    agent = permitted(services)
    with pytest.raises(httpx.TransportError):
        buy_link(agent)
    assert services.submitter_process.process.wait() == -signal.SIGKILL
    assert len(services.practice.bill()) == (point in SENT_BY)
    assert len(spooled(services)) == (point in (FaultPoint.AFTER_SPOOL, FaultPoint.AFTER_RECORD))

    services.restart_submitter()
    agent.binding.attach()
    retry = buy_link(agent)

    (submission,) = agent.settled()
    if point in IN_DOUBT_AT:
        assert reason(retry) in ("outcome_unknown", "repeats_unknown")
        assert (submission.state, submission.sender_done) == (purchase_pb2.SUBMISSION_STATE_UNKNOWN, True)
    else:
        assert retry.json()["data"][0]["url"] == submission.outputs[0].url
        assert (submission.charge_micros, services.store.has(submission.outputs[0].digest)) == (40_000, True)
    assert len(services.practice.requests("create")) == (point is not FaultPoint.AFTER_CLAIM)
    eventually(lambda: not spooled(services))


@pytest.mark.parametrize("point", FaultPoint)
def test_a_pause_at_any_point_sends_once_and_its_late_receipt_is_taken(services, in_background, point):
    services.restart_submitter({VARIABLE: f"{point}:STOP"})
    process = services.submitter_process.process
    agent = permitted(services, ack_drain_seconds=0.01)
    first = in_background(buy_link, agent)
    wait_until_stopped(process)
    retry = in_background(buy_link, agent)
    if point in (*IN_DOUBT_AT, FaultPoint.AFTER_SPOOL):
        services.ledger.CloseSession(ledger_pb2.CloseSessionRequest(session_id=agent.session.id))
        (doubted,) = agent.settled()
        assert (doubted.state, doubted.sender_done) == (purchase_pb2.SUBMISSION_STATE_UNKNOWN, False)

    process.send_signal(signal.SIGCONT)

    assert first.result().status_code == 200
    assert retry.result().content == first.result().content or reason(retry.result()) == "session_ended"
    assert [submission.charge_micros for submission in agent.settled()] == [40_000]
    assert (len(services.practice.requests("create")), spooled(services)) == (1, [])


def test_a_retry_that_leaves_during_its_claim_does_not_make_the_next_one_a_repeat(services):
    services.practice.fault(action="hold", times=1)
    guard = services.attach().guard()
    with ask_and_hold_on(guard):
        services.practice.wait_for("create")
    eventually(lambda: guard.submissions()[0].delivery == purchase_pb2.DELIVERY_ABANDONED)
    services.practice.release()
    guard.settled()
    services.restart_submitter({VARIABLE: "before_claim:STOP"})
    process = services.submitter_process.process
    guard.binding.attach()
    with ask_and_hold_on(guard):
        wait_until_stopped(process)
    process.send_signal(signal.SIGCONT)
    assert guard.binding.drain() == []
    assert guard.submissions()[0].excused_duplicates == 1
    assert [buy_video(guard).json()["request_id"]] == [line["task_id"] for line in services.practice.bill()]


def test_a_second_submitter_does_not_take_a_paused_one_for_dead(services, in_background):
    services.restart_submitter({VARIABLE: "after_claim:STOP"})
    process = services.submitter_process.process
    agent = permitted(services)
    first = in_background(buy_link, agent)
    wait_until_stopped(process)
    dead = services.submitter_process.settings.state / "spool" / "snd_dead"
    dead.mkdir()
    with ServiceProcess("submitter", services.folder, peers=services.submitter_process.settings.peers):
        eventually(lambda: not dead.exists())
        assert not agent.submissions()[0].sender_done
    process.send_signal(signal.SIGCONT)
    assert first.result().status_code == 200


def test_after_a_restart_a_task_waits_for_its_own_key_and_is_then_downloaded(services):
    services.practice.fault(action="stall_task")
    agent = permitted(services, "fal", "video")
    buy_video(agent)
    services.restart_submitter()
    polls = len(services.practice.requests("poll"))
    services.practice.release()
    assert services.attach(key="some-other-key").drain() == []
    assert "key and upstream" in agent.submissions()[0].waiting_for
    assert len(services.practice.requests("poll")) == polls
    services.attach()
    (submission,) = agent.settled()
    assert (submission.waiting_for, services.store.has(submission.outputs[0].digest)) == ("", True)


def test_sigterm_waits_for_a_reply_that_is_due_and_sends_nothing_new(services, in_background):
    services.practice.fault(action="hold")
    agent = permitted(services, "fal", "video")
    in_background(buy_video, agent)
    services.practice.wait_for("create")
    services.submitter_process.process.terminate()
    eventually(lambda: "shutting down" in buy_image(agent).text)
    services.practice.release()
    assert services.submitter_process.process.wait() == 0
    assert agent.submissions()[0].task_id == services.practice.bill()[0]["task_id"]
    services.restart_submitter()


def test_with_the_ledger_silent_nothing_new_is_sent_and_a_receipt_waits_in_the_spool(services, in_background):
    services.practice.fault(action="hold", times=1)
    guard = services.attach().guard()
    under_way = in_background(buy_video, guard)
    services.practice.wait_for("create")
    services.ledger_process.process.send_signal(signal.SIGSTOP)
    try:
        services.practice.release()
        refused = buy_image(guard)
        assert (reason(refused), "ledger does not answer" in refused.text) == ("cannot_record", True)
        assert spooled(services)
        assert not under_way.done()
    finally:
        services.ledger_process.process.send_signal(signal.SIGCONT)
    assert under_way.result().status_code == 200
    assert guard.binding.drain() == []
    assert [s.state for s in guard.settled()] == [
        purchase_pb2.SUBMISSION_STATE_SUCCEEDED,
        purchase_pb2.SUBMISSION_STATE_NOT_SENT,
    ]
    assert len(services.practice.requests("create")) == 1


def test_a_first_request_that_meets_a_silent_ledger_is_on_record_as_refused(services):
    agent = permitted(services)
    services.ledger_process.process.send_signal(signal.SIGSTOP)
    try:
        assert reason(buy_image(agent)) == "cannot_record"
    finally:
        services.ledger_process.process.send_signal(signal.SIGCONT)
    agent.binding.drain()
    wanted = ledger_pb2.ListRefusalsRequest(filter=ledger_pb2.Filter(session_id=agent.session.id))
    assert [each.reason for each in services.ledger.ListRefusals(wanted).refusals] == [
        purchase_pb2.REFUSAL_REASON_CANNOT_RECORD
    ]


def test_a_torn_line_of_a_dead_senders_spool_is_kept_for_a_person(services):
    root = services.submitter_process.settings.state / "spool"
    (root / ".torn").mkdir()
    (root / ".torn/000000000000.jsonl").write_bytes(b'#"receipt": {}}\n{"receipt": {"task_id": "t')
    dead = (root / ".torn").rename(root / "snd_torn")
    eventually(lambda: not dead.exists())
    (kept,) = root.glob("undelivered-snd_torn-*.json")
    assert kept.read_bytes() == b'{"receipt": {"task_id": "t\n'
    kept.unlink()


def test_with_the_ledger_silent_outputs_are_fetched_before_their_links_expire(services, in_background):
    services.practice.fault(action="hold", times=2)
    guard = services.attach().guard()
    under_way = [in_background(buy_video, guard), in_background(buy_link, guard)]
    services.practice.wait_for("create", 2)
    services.ledger_process.process.send_signal(signal.SIGSTOP)
    try:
        services.practice.release()
        services.practice.wait_for("download", 2)
        # Two first receipts, the task's last, and one for each download.
        eventually(lambda: len(spooled(services)) == 5)
        services.practice.expire_links()
        assert not any(each.done() for each in under_way)
    finally:
        services.ledger_process.process.send_signal(signal.SIGCONT)
    assert [each.result().status_code for each in under_way] == [200, 200]
    assert [services.store.has(each.outputs[0].digest) for each in guard.settled()] == [True, True]
    assert sorted(each.charge_micros for each in guard.settled()) == [40_000, 70_000]
    assert guard.binding.drain() == []


def test_nothing_is_claimed_when_the_disk_is_nearly_full(tmp_path, monkeypatch):
    ledger = SimpleNamespace(reachable=True)
    sender = Sender(ledger, *[None] * 5, folders=(tmp_path,))
    sender.require_capacity()
    monkeypatch.setattr(limits, "FREE_DISK_BYTES", shutil.disk_usage(tmp_path).total + 1)
    with pytest.raises(Refused, match=r"disk .* is full"):
        asyncio.run(sender.claim(None))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
def test_with_no_room_on_disk_nothing_new_is_sent_and_a_receipt_still_reaches_the_ledger(
    services, in_background
):
    services.practice.fault(action="hold", times=1)
    guard, pid = services.attach().guard(), services.submitter_process.process.pid
    under_way = in_background(buy_video, guard)
    services.practice.wait_for("create")
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    try:
        refused = buy_video(guard, prompt="another")
        assert (reason(refused), "disk" in refused.text) == ("cannot_record", True)
        services.practice.release()
        assert under_way.result().json()["request_id"] == guard.submissions()[0].task_id
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    assert services.store.has(guard.settled()[0].outputs[0].digest)
    assert len(services.practice.requests("create")) == 1
