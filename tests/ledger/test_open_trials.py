"""A session with an allowance: one trial of an open case."""

import pytest

from counterfoil.errors import Conflict
from tests.ledger.desk import Desk, call_model, end_call, model_claim, reason, said, unique


@pytest.fixture
def desk(ledger):
    desk = Desk(ledger)
    desk.subject = unique("run:ads")
    desk.authorize(100_000, per_agent_micros=100_000, participants=[desk.agent, desk.rival])
    return desk


def trial(desk, allowance=1000, declared=True, **fields):
    usual = {"case_id": unique("case"), "start": 1, "allowance": {"micros": allowance, "declared": declared}}
    return desk.open(**usual | fields)


def restart(desk, session, **changes):
    desk.close(session)
    session.start += 1
    session.MergeFrom(type(session)(**changes))
    return desk.call("OpenSession", session=session).session


def shared(result):
    return said(result), result.shared.submission.id


def test_a_trial_buys_anything_and_a_repeat_is_bought_where_a_retry_is_not(desk):
    session = trial(desk)
    first, second = desk.buy(session), desk.send(session)
    desk.send(session, "dog", kind="image", unresolved_inputs=["https://example.com/a.png"])
    assert first.id != second.id
    assert (second.case_id, second.booked_to) == (session.case_id, "participant")
    desk.deliver(second, "abandoned")
    assert shared(desk.claim(session)) == ("RETRY", second.id)
    assert shared(desk.claim(session, marked=True)) == ("RETRY", second.id)


def test_a_later_start_buys_nothing_new_of_a_kind_until_it_has_asked_for_what_it_had(desk):
    session = trial(desk)
    had = desk.buy(session)
    again = restart(desk, session)
    assert reason(desk.claim(again, "the same in other words").refused) == "REWORDED"
    patient = desk.claim_of(again, "one of several at once")
    patient.waited_seconds = 0
    assert desk.do(claim=patient).short_of_funds
    assert said(desk.claim(again, "a picture", kind="image")) == "granted"
    assert desk.claim(again).shared.submission.id == had.id
    assert said(desk.claim(again, "the next one")) == "granted"


def test_nothing_is_shared_or_adopted_across_trials(desk):
    one, other = trial(desk), trial(desk, start=2)
    left = desk.deliver(desk.receipt(desk.send(one), "completed"), "abandoned")
    desk.close(one)
    assert desk.send(other, marked=True).id != left.id
    assert said(desk.claim(desk.job())) == "granted"


def test_an_unknown_is_refused_everywhere_and_only_its_own_trial_is_at_fault(desk):
    one = trial(desk)
    desk.receipt(desk.send(one), "unknown")
    refusals = [desk.claim(each).refused for each in (one, trial(desk), trial(desk, run_id=unique("run")))]
    assert [(reason(each), each.caused_elsewhere) for each in refusals] == [
        ("REPEATS_UNKNOWN", False),
        ("REPEATS_UNKNOWN", True),
        ("REPEATS_UNKNOWN", True),
    ]
    assert said(desk.claim(one, "dog")) == "granted"
    assert said(desk.claim(restart(desk, one))) == "REPEATS_UNKNOWN"


def test_purchases_and_model_calls_of_all_starts_stay_within_the_allowance(desk):
    session = trial(desk, allowance=350)
    desk.buy(session)
    call = call_model(desk, session, micros=200)
    refused = desk.claim(session, "dog").refused
    assert (reason(refused), refused.missing_micros, refused.start) == ("OVER_ALLOWANCE", 50, 1)
    assert "`trial_budget`" in refused.message
    end_call(desk, call, charge_micros=150)
    session = restart(desk, session)
    assert desk.claim(session).HasField("shared")
    desk.send(session, "dog")
    refused = call_model(desk, session, micros=1).refused
    assert (reason(refused), refused.start) == ("OVER_ALLOWANCE", 2)
    assert said(desk.claim(trial(desk, allowance=350))) == "granted"
    session = restart(desk, session, allowance={"micros": 351})
    assert call_model(desk, session, micros=1).model_call.start == 3


def test_claims_in_one_batch_cannot_pass_the_allowance_together(desk):
    session = trial(desk, allowance=250, declared=False)
    claims = [{"claim": desk.claim_of(session, f"take {n}")} for n in range(5)]
    results = desk.call("Transact", operations=claims).results
    assert list(map(said, results)) == ["granted"] * 2 + ["OVER_ALLOWANCE"] * 3
    assert "five times the budget" in results[-1].refused.message


def test_a_runs_budget_is_raised_by_resuming_and_its_agents_join_no_cohort(desk):
    refused = desk.claim(trial(desk, allowance=10**6), hold_micros=100_001).refused
    assert reason(refused) == "OVER_TOTAL_CAP"
    assert refused.message.endswith(f"counterfoil resume {desk.run} --budget AMOUNT")
    assert desk.agent not in desk.call("GetCohort").participants


def test_a_trial_takes_no_permit(desk):
    with pytest.raises(Conflict, match="takes no permit"):
        desk.permit(trial(desk))


def test_a_new_start_gets_the_nth_answer_to_its_nth_identical_request(desk):
    session = trial(desk)
    bought = [
        desk.buy(session),
        desk.receipt(desk.send(session), "rejected"),
        desk.receipt(desk.receipt(desk.send(session), "accepted"), "task_failed"),
        desk.deliver(desk.receipt(desk.send(session), "accepted"), "receipt"),
        desk.deliver(desk.send(session), "abandoned"),
    ]
    for _ in range(2):
        session = restart(desk, session)
        assert [shared(desk.claim(session)) for _ in bought] == [("JOB_REPLAY", each.id) for each in bought]
    assert said(desk.claim(session)) == "granted"


@pytest.mark.parametrize("outcome", ["account_rejected", "not_sent", "rate_limited"])
def test_what_no_account_paid_for_is_tried_afresh_within_the_same_allowance(desk, outcome):
    session = trial(desk, allowance=100)
    desk.receipt(desk.send(session), outcome)
    desk.unfreeze()
    assert said(desk.claim(restart(desk, session))) == "granted"


def test_the_host_buys_for_a_trial_once_and_as_the_participant(desk):
    session = trial(desk)

    def generate():
        claim = desk.claim_of(session)
        claim.host.try_number = 1
        return desk.do(claim=claim)

    bought = generate().granted
    assert (bought.submitted_by, bought.planned_by) == (desk.agent, desk.agent)
    assert shared(generate()) == ("RETRY", bought.id)
    session = restart(desk, session)
    assert [shared(generate()) for _ in range(2)] == [("JOB_REPLAY", bought.id), ("RETRY", bought.id)]


def retry(desk, session, limited):
    claim = desk.claim_of(session)
    claim.retry_of = limited.id
    return desk.do(claim=claim)


def test_the_senders_retry_and_the_sdks_are_one_purchase(desk):
    session = trial(desk)
    limited = desk.receipt(desk.send(session), "rate_limited")
    again = desk.send(session, marked=True)
    assert shared(retry(desk, session, limited)) == ("RETRY", again.id)
    desk.receipt(again, "rate_limited")
    third = retry(desk, session, again).granted
    assert (third.item_id, third.attempt_id) == (limited.item_id, "1.1.3")
    assert shared(desk.claim(session, marked=True)) == ("RETRY", third.id)


def test_a_wait_that_outlives_its_start_buys_nothing_and_is_no_refusal_of_the_agents(desk):
    session = trial(desk)
    limited = desk.receipt(desk.send(session), "rate_limited")
    assert said(retry(desk, restart(desk, session), limited)) == "SESSION_ENDED"
    assert not desk.call("ListRefusals", filter={"session_id": session.id}).refusals


@pytest.mark.parametrize("staged", [False, True])
def test_failures_that_come_back_first_among_twenty_freeze_nothing(desk, staged):
    def session():
        if staged:
            return desk.permitted(unique("item"), freeze_request=True)
        return trial(desk)

    sent = [desk.send(session(), f"take {n}") for n in range(20)]
    for each in (*sent[:4], *sent[5::3]):
        desk.receipt(each, "unknown")
    desk.receipt(sent[4], "rejected")
    assert desk.freezes() == []
    assert said(desk.claim(session(), "next")) == "granted"


@pytest.mark.parametrize("outcome", ["unknown", "not_sent"])
def test_a_provider_that_is_down_stops_the_whole_run_and_no_other(desk, outcome):
    sent = [desk.send(trial(desk), f"take {n}") for n in range(12)]
    for each in (sent[4], sent[0], sent[3], sent[1], sent[2], sent[5]):
        desk.receipt(each, outcome)
    (freeze,) = desk.freezes()
    assert (freeze.run_id, freeze.left_behind) == (desk.run, False)
    refused = desk.claim(trial(desk, agent_id=desk.rival), "next").refused
    assert (reason(refused), refused.caused_elsewhere) == ("CHANNEL_FROZEN", True)
    assert refused.message.endswith(f"counterfoil resume {desk.run}")
    assert said(desk.claim(trial(desk, run_id=unique("run")), "next")) == "granted"
    desk.unfreeze()
    for each in (*sent[6:], desk.send(trial(desk), "after")):
        desk.receipt(each, outcome)
    assert desk.freezes() == []


def test_one_model_that_is_down_beside_one_that_is_well_stops_the_run(desk):
    for n in range(5):
        assert desk.freezes() == []
        desk.buy(trial(desk), f"well {n}", model="well")
        desk.receipt(desk.send(trial(desk), f"down {n}", model="down"), "unknown")
    assert "(down: " in desk.freezes()[0].detail


def test_a_sender_that_dies_with_many_requests_is_no_outage(desk):
    for n in range(8):
        desk.send(trial(desk), f"take {n}")
    desk.do(sender_ended={"sender_id": desk.sender})
    assert desk.freezes() == []


@pytest.mark.parametrize(
    ("outcome", "charge"), [("account_rejected", {}), ("completed", {"charge_micros": 101})]
)
def test_a_bad_key_or_an_overcharge_freezes_the_run_alone(desk, outcome, charge):
    desk.receipt(desk.send(trial(desk)), outcome, **charge)
    assert said(desk.claim(trial(desk, agent_id=desk.rival), "dog")) == "CHANNEL_FROZEN"
    assert said(desk.claim(trial(desk, run_id=unique("run")), "dog")) == "granted"
    assert desk.permit(desk.open(run_id=unique("run"))) is None


def test_a_staged_runs_freeze_stops_the_participants_trials(desk):
    unknown = desk.receipt(desk.send(desk.permitted(run_id=unique("run"))), "unknown")
    assert said(desk.claim(trial(desk), "dog")) == "CHANNEL_FROZEN"
    desk.resolve(unknown, "not_bought")
    assert said(desk.claim(trial(desk), "dog")) == "granted"


def ask(desk, session, prompt, route="chat", **fields):
    recorded = {"digest": prompt, "fingerprint": prompt, "route": route}
    return desk.do(model_claim=model_claim(desk, session) | {"recorded": recorded} | fields)


def answered(desk, session, prompt, is_answer=True, **fields):
    reply = {"status": 200, "body_digest": unique("reply")}
    return end_call(
        desk, ask(desk, session, prompt, **fields), reply=reply, is_answer=is_answer, charge_micros=10
    )


def test_a_new_start_gets_its_model_calls_back_in_order_for_nothing(desk):
    session = trial(desk, allowance=200)
    answered(desk, session, "a", is_answer=False)
    first, other, second = (answered(desk, session, prompt) for prompt in "aba")
    for _ in range(2):
        session = restart(desk, session)
        replayed = [ask(desk, session, prompt, hold_micros=10**6).replayed for prompt in "baa"]
        assert [each.reply for each in replayed] == [other.reply, first.reply, second.reply]
    assert desk.money() == (40, 0)
    assert said(ask(desk, session, "a")) == "model_call"


def test_a_reworded_request_gets_the_next_answer_of_its_route_once(desk):
    session = trial(desk)
    first, _, second = (
        answered(desk, session, "9:00"),
        answered(desk, session, "x", route="embed"),
        answered(desk, session, "9:01"),
    )
    ask(desk, session, "unfinished")
    session = restart(desk, session)
    assert said(ask(desk, session, "unfinished")) == "model_call"
    assert [ask(desk, session, "9:05", nonce=session.id).replayed.id for _ in range(2)] == [first.id] * 2
    assert ask(desk, session, "9:06").replayed.id == second.id
    assert said(ask(desk, session, "9:07")) == "model_call"


def test_a_staged_workflow_gets_back_only_the_calls_of_its_present_case(desk):
    session = desk.open(start=1)
    answered(desk, session, "a")
    session.case_id = "U02"
    desk.call("OpenSession", session=session)
    own = answered(desk, session, "a")
    session = restart(desk, session)
    assert ask(desk, session, "a").replayed.id == own.id
    assert said(ask(desk, session, "a")) == "model_call"
