"""What each kind of reply does to the state, the money and the channel, and what the caller is told."""

import pytest

from counterfoil.v1 import purchase_pb2
from counterfoil.v1.names import name_of
from scripts.local_servers import free_port
from tests.support.provider_requests import (
    ask_and_hold_on,
    buy_image,
    buy_video,
    eventually,
    is_frozen,
    reason,
)


def books(buyer):
    (submission,) = buyer.settled()
    charge = submission.charge_micros if submission.HasField("charge_micros") else None
    state = name_of(purchase_pb2.SubmissionState, submission.state)
    return state, submission.held_micros, charge, is_frozen(buyer.services, submission)


def test_a_provider_that_cannot_be_reached_releases_the_hold(services):
    agent = services.attach(upstream=f"http://127.0.0.1:{free_port()}").agent()
    agent.permit("openai", "image")
    assert reason(buy_image(agent)) == "not_sent"
    assert books(agent) == ("NOT_SENT", 0, 0, False)


def test_a_task_id_keeps_the_hold_until_the_result_replaces_it(services, agent):
    services.practice.fault(action="stall_task")
    agent.permit("fal", "video")
    task = buy_video(agent).json()
    (acked,) = agent.submissions()
    assert (acked.state, acked.task_id) == (purchase_pb2.SUBMISSION_STATE_ACKED, task["request_id"])
    assert (acked.held_micros, acked.HasField("charge_micros")) == (70_000, False)
    assert agent.binding.drain(0.05) == [acked.id]
    services.practice.release()
    assert agent.binding.drain() == []
    assert books(agent) == ("SUCCEEDED", 0, 70_000, False)


def test_a_free_rate_limit_passes_through_and_the_next_try_is_sent(services, agent):
    services.practice.fault(action="refuse", status=429, retry_after=7, times=1)
    agent.permit("openai", "image")
    limited = buy_image(agent)
    assert (limited.status_code, limited.headers["retry-after"]) == (429, "7")
    assert books(agent) == ("FAILED", 0, 0, False)
    assert buy_image(agent).status_code == 200
    assert len(services.practice.bill()) == 1


@pytest.mark.parametrize(
    ("fault", "outcome", "shown"),
    [
        ({"status": 400}, purchase_pb2.OUTCOME_REJECTED, 400),
        ({"status": 200}, purchase_pb2.OUTCOME_REJECTED, 200),
        ({"status": 401}, purchase_pb2.OUTCOME_ACCOUNT_REJECTED, 401),
        ({"status": 409}, purchase_pb2.OUTCOME_REJECTED, 403),
        ({"status": 429, "code": "insufficient_quota"}, purchase_pb2.OUTCOME_ACCOUNT_REJECTED, 403),
    ],
)
def test_a_rejection_keeps_the_hold_and_freezes_the_channel(services, agent, fault, outcome, shown):
    services.practice.fault(action="refuse", **fault)
    agent.permit("openai", "image")
    response = buy_image(agent)
    assert (response.status_code, "The provider refused" in response.text) == (shown, True)
    assert books(agent) == ("FAILED", 40_000, None, True)
    assert agent.submissions()[0].outcome == outcome
    assert reason(buy_image(agent)) == "channel_frozen"


def test_a_task_that_fails_while_looking_complete_keeps_the_hold(services, agent):
    services.practice.fault(action="fail_task", code="content_policy")
    agent.permit("fal", "video")
    task = buy_video(agent).json()
    assert books(agent) == ("FAILED", 70_000, None, False)
    assert agent.submissions()[0].error_code == "content_policy"
    assert agent.http.get(task["response_url"]).status_code == 422


@pytest.mark.parametrize(
    "fault",
    [
        {"action": "drop"},
        {"action": "cut"},
        {"action": "refuse", "status": 500, "accepted": True},
        {"action": "refuse", "status": 502, "accepted": True, "nginx": True},
    ],
)
def test_no_clear_receipt_is_unknown_and_never_sent_again(services, agent, fault):
    services.practice.fault(times=1, **fault)
    agent.permit("fal", "video")
    response = buy_video(agent)
    assert reason(response) == "outcome_unknown"
    assert books(agent) == ("UNKNOWN", 70_000, None, True)
    assert f"ledger reconcile {agent.submissions()[0].id}" in response.json()["message"]
    assert agent.binding.notice() == response.json()["message"]
    assert reason(buy_video(agent, base="https://queue.falrun.com")) == "repeats_unknown"
    assert len(services.practice.requests("create")) == 1


@pytest.mark.parametrize(
    "answer", [(307, {}, {"Location": "/elsewhere"}), (200, b"<html>"), (200, {"status": "IN_QUEUE"})]
)
def test_a_redirect_or_a_reply_with_no_task_id_is_unknown(services, serve, answer):
    upstream = serve(lambda _: answer)
    agent = services.attach(upstream=upstream.url).agent()
    agent.permit("fal", "video")
    assert reason(buy_video(agent)) == "outcome_unknown"
    assert books(agent) == ("UNKNOWN", 70_000, None, True)
    assert len(upstream.seen) == 1


def test_a_charge_above_the_hold_is_booked_and_freezes(services, agent):
    services.practice.fault(action="overcharge", units=3)
    agent.permit("openai", "image")
    assert len(buy_image(agent).json()["data"]) == 3
    assert books(agent) == ("SUCCEEDED", 0, 120_000, True)


def test_a_caller_that_times_out_gets_the_same_purchase_on_its_retry(services, guard, in_background):
    services.practice.fault(action="hold", times=1)
    with ask_and_hold_on(guard):
        services.practice.wait_for("create")
    eventually(lambda: guard.submissions()[0].delivery == purchase_pb2.DELIVERY_ABANDONED)
    retry = in_background(buy_video, guard)
    eventually(lambda: guard.submissions()[0].excused_duplicates)
    services.practice.release()
    assert [retry.result().json()["request_id"]] == [line["task_id"] for line in services.practice.bill()]


def test_a_repeat_is_bought_and_a_marked_retry_is_not(services, guard):
    first, second = buy_image(guard).json(), buy_image(guard).json()
    assert first != second
    assert buy_image(guard, headers={"x-stainless-retry-count": "1"}).json() == second
    assert len(services.practice.bill()) == 2


def test_parallel_callers_cannot_overshoot_a_budget(services, in_background):
    guard = services.attach().guard(budget="0.20")
    calls = [in_background(buy_image, guard, prompt=f"hill {n}") for n in range(16)]
    assert sorted(call.result().status_code for call in calls) == [200] * 5 + [403] * 11
    assert len(services.practice.bill()) == 5


def test_the_next_command_adopts_what_an_ended_one_never_received(services):
    first = services.attach().guard()
    task_id = buy_video(first).json()["request_id"]
    first.binding.detach()
    eventually(lambda: first.http.get("https://api.openai.com/v1/models").status_code == 403)
    second = services.attach().guard()
    assert buy_video(second).json()["request_id"] == task_id
    assert second.binding.notice().startswith(f"Adopted {first.settled()[0].id}")
    assert len(services.practice.bill()) == 1
