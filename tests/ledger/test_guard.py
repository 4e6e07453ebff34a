"""Jobs with a standing permit: a repeat is bought, a retry is not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.errors import Conflict
from tests.ledger.desk import reason, said, unique


def shared(result):
    return said(result), result.shared.submission.id


def test_identical_prompts_are_variations_until_the_budget_ends(desk):
    job = desk.job(total=400)
    bought = [desk.buy(job), desk.buy(job), desk.send(job), desk.send(job)]
    assert len({each.item_id for each in bought}) == 4
    assert {(each.agent_id, each.case_id, each.attempt_id) for each in bought} == {
        ("guard", "command", "1.1.1")
    }
    assert desk.claim(job).refused.message.endswith("everything again. It needs at least: --budget 0.0005")
    named = desk.job(total=0, resumable=True)
    assert desk.claim(named, "dog").refused.message.endswith("run the same command with: --budget 0.0001")
    assert said(desk.claim(job, marked=True)) == "RETRY"


def test_a_marked_retry_is_answered_from_the_ledger(desk):
    job = desk.job()
    assert said(desk.claim(job, "never arrived", marked=True)) == "granted"
    first = desk.buy(job)
    assert shared(desk.claim(job, marked=True)) == ("RETRY", first.id)
    second = desk.send(job)
    desk.buy(job)
    assert shared(desk.claim(job, marked=True)) == ("RETRY", second.id)


def test_each_caller_that_left_is_answered_once(desk):
    job = desk.job()
    sent = [desk.send(job) for _ in range(3)]
    for each in sent[1:]:
        desk.deliver(each, "abandoned")
    assert [shared(desk.claim(job)) for _ in range(2)] == [("RETRY", each.id) for each in sent[1:]]
    assert said(desk.claim(job)) == "granted"


def test_the_retry_of_a_rate_limit_is_a_new_try_and_not_its_neighbours_picture(desk):
    job = desk.job()
    neighbour, limited = desk.send(job), desk.send(job)
    desk.receipt(limited, "rate_limited")
    again = desk.send(job, marked=True)
    assert (again.item_id, again.attempt_id) == (limited.item_id, "1.1.2")
    assert shared(desk.claim(job, marked=True)) == ("RETRY", neighbour.id)


def test_a_caller_of_a_dead_sender_has_left(desk):
    job = desk.job()
    sent = desk.receipt(desk.send(job), "completed")
    desk.do(sender_ended={"sender_id": desk.sender})
    desk.sender = unique("sender")
    assert shared(desk.claim(job)) == ("RETRY", sent.id)


def test_replaying_repeats_buys_each_request_once(desk):
    job = desk.job(replay_repeats=True)
    desk.receipt(desk.send(job), "task_failed")
    first = desk.buy(job)
    assert [shared(desk.claim(job)) for _ in range(2)] == [("RETRY", first.id)] * 2


def test_what_an_ended_command_never_received_is_adopted_once(desk):
    job = desk.job()
    desk.buy(job)
    flying, polled = desk.send(job), desk.deliver(desk.receipt(desk.send(job), "accepted"), "receipt")
    desk.receipt(desk.send(job), "completed", outputs=[{"url": "https://cdn.test/a", "lost": "expired"}])
    successor = desk.job()
    assert said(desk.claim(successor)) == "granted"
    desk.close(job)
    assert [shared(desk.claim(successor)) for _ in range(2)] == [
        ("ADOPTED", flying.id),
        ("ADOPTED", polled.id),
    ]
    assert said(desk.claim(successor)) == said(desk.claim(desk.job())) == "granted"


def test_an_evaluations_purchase_is_not_adopted(desk):
    session = desk.permitted()
    desk.send(session)
    desk.close(session)
    assert said(desk.claim(desk.job())) == "granted"


def test_a_resumed_job_gets_its_answers_in_order_under_the_same_budget(desk):
    name = unique("job")
    job = desk.job(name, total=400, resumable=True)
    first = desk.buy(job)
    desk.receipt(desk.send(job), "rate_limited")
    stored = [first.id, desk.buy(job).id, desk.send(job).id]
    for rerun in range(2):
        desk.close(job)
        job = desk.job(name, total=400, resumable=True)
        assert [shared(desk.claim(job)) for _ in stored] == [("JOB_REPLAY", each) for each in stored]
        if not rerun:
            stored.append(desk.buy(job).id)
    assert said(desk.claim(job)) == "OVER_TOTAL_CAP"


def test_concurrent_requests_of_a_resumed_job_each_get_their_own_answer(desk):
    job = desk.job(total=5000, resumable=True)
    stored = sorted(desk.buy(job).id for _ in range(10))
    desk.close(job)
    job = desk.job(job.run_id, total=5000, resumable=True)
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda _: desk.claim(job), range(16)))
    assert sorted(each.shared.submission.id for each in results if said(each) == "JOB_REPLAY") == stored
    assert sum(said(each) == "granted" for each in results) == 6


def test_an_adopted_purchase_becomes_one_of_the_jobs_answers(desk):
    stranger = desk.job()
    orphan = desk.receipt(desk.send(stranger), "completed")
    desk.close(stranger)
    job = desk.job(resumable=True)
    assert shared(desk.claim(job)) == ("ADOPTED", orphan.id)
    desk.deliver(orphan, "result")
    desk.close(job)
    job = desk.job(job.run_id, resumable=True)
    assert shared(desk.claim(job)) == ("JOB_REPLAY", orphan.id)
    desk.close(job)
    assert said(desk.claim(desk.job())) == "granted"


def test_a_named_job_runs_once_at_a_time(desk):
    job = desk.job(resumable=True)
    with pytest.raises(Conflict, match="already running"):
        desk.job(job.run_id, resumable=True)
    desk.do(binding_ended={"binding_id": job.binding_id})
    assert desk.job(job.run_id, resumable=True).id != job.id
    assert said(desk.claim(job)) == "SESSION_ENDED"


def test_an_unknown_or_a_rejection_stops_only_its_own_request(desk):
    job = desk.job(resumable=True)
    stored = desk.buy(job)
    desk.receipt(desk.send(job), "unknown")
    desk.receipt(desk.send(job, "rude"), "rejected")
    assert said(desk.claim(job, marked=True)) == said(desk.claim(job)) == "REPEATS_UNKNOWN"
    assert said(desk.claim(job, "dog")) == "granted"
    desk.close(job)
    job = desk.job(job.run_id, resumable=True)
    assert shared(desk.claim(job)) == ("JOB_REPLAY", stored.id)
    assert said(desk.claim(job)) == "REPEATS_UNKNOWN"


def test_three_unknowns_in_a_row_freeze_every_job_until_reviewed(desk):
    job = desk.job(total=5000)
    for _ in range(2):
        for outcome in ("unknown", "unknown", "completed", "unknown", "not_sent", "unknown", "unknown"):
            desk.receipt(desk.send(job, unique("prompt")), outcome)
        assert said(desk.claim(desk.job())) == "CHANNEL_FROZEN"
        assert len(desk.unfreeze().closed) == 1


@pytest.mark.parametrize(
    ("outcome", "strict"), [("account_rejected", False), ("unknown", True), ("rejected", True)]
)
def test_a_jobs_freeze_outlives_it_and_leaves_evaluations_alone(desk, outcome, strict):
    evaluation = desk.open()
    job = desk.job(freeze_channel=strict)
    desk.receipt(desk.send(job), outcome)
    desk.close(job)
    assert said(desk.claim(desk.job(), "dog")) == "CHANNEL_FROZEN"
    assert reason(desk.permit(evaluation)) is None


def test_a_bad_key_leaves_a_jobs_budget_whole(desk):
    desk.receipt(desk.send(desk.job()), "account_rejected")
    assert desk.money() == (0, 0)
