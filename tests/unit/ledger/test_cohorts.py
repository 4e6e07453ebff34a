"""A new cohort: what it takes, what stays behind, and what comes along."""

import pytest

from counterfoil.errors import Conflict, InputError
from tests.support.ledger import call_model, reason, said, state, unique

CODE = "ABANDON_OLD_RECOVERY_START_FRESH_COHORT"


def terms(ledger, **changes):
    cohort = ledger.call("GetCohort")
    return {"code": CODE, "source_cohort_id": cohort.cohort_id, "participants": cohort.participants} | changes


def begin(ledger):
    return ledger.decide(new_cohort=terms(ledger)).new_cohort.cohort_id


def test_a_new_cohort_takes_the_code_every_participant_and_a_decision_of_its_own(ledger):
    only_seen, only_authorized = ledger.open(agent_id=unique("seen")).agent_id, ledger.agent
    whole = terms(ledger)
    with pytest.raises(InputError, match=CODE):
        ledger.decide(new_cohort=whole | {"code": "continue"})
    for name in (only_seen, only_authorized):
        with pytest.raises(Conflict, match=f"leaves out {name}"):
            ledger.decide(new_cohort=whole | {"participants": set(whole["participants"]) - {name}})
    ledger.authorize(9000)
    assert terms(ledger) == whole

    asked = ledger.ruling(new_cohort=whole)
    made = ledger.call("RecordDecision", decision=asked).decision
    assert ledger.call("RecordDecision", decision=asked).decision == made
    with pytest.raises(Conflict, match="a decision of its own"):
        ledger.decide(new_cohort=whole)
    cohort = ledger.call("GetCohort")
    assert (cohort.decision, cohort.participants) == (made, whole["participants"])
    assert (
        ledger.open().cohort_id == made.new_cohort.cohort_id == cohort.cohort_id != whole["source_cohort_id"]
    )


def test_an_old_unknown_keeps_its_hold_and_its_freeze_and_the_old_scope_gets_nothing_more(ledger):
    unknown = ledger.receipt(ledger.send(ledger.permitted(), hold_micros=600), "unknown")
    old = ledger.open()
    assert ledger.permit(old, "photo", kind="image") is None
    begin(ledger)

    assert ledger.get(unknown) == unknown
    assert [(each.scope, each.left_behind) for each in ledger.freezes()] == [(unknown.scope, True)]
    assert not ledger.unfreeze().closed
    assert said(ledger.claim(old, "dog", kind="image")) == said(call_model(ledger, old)) == "COHORT_CLOSED"
    assert (
        reason(ledger.permit(ledger.open(cohort_id=old.cohort_id), "more", kind="image")) == "COHORT_CLOSED"
    )

    fresh = ledger.permitted(run_id=unique("run"))
    replay = ledger.claim(fresh).refused
    assert (reason(replay), replay.cause_submission_id) == ("REPEATS_UNKNOWN", unknown.id)
    assert said(ledger.claim(fresh, "dog", hold_micros=401)) == "OVER_TOTAL_CAP"
    assert ledger.send(fresh, "dog", hold_micros=400).attempt_id == "1.1.1"
    assert ledger.money() == (0, 1000)


def test_the_new_cohorts_own_unknown_freezes_its_buyer_and_newcomers_but_not_the_others(ledger):
    ledger.authorize(participants=[ledger.rival])
    begin(ledger)
    ledger.receipt(ledger.send(ledger.permitted()), "unknown")
    assert reason(ledger.permit(ledger.open(), "second")) == "CHANNEL_FROZEN"
    assert reason(ledger.permit(ledger.open(agent_id=unique("renamed")))) == "CHANNEL_FROZEN"
    ledger.send(ledger.permitted(agent_id=ledger.rival), "dog")
    assert {each.left_behind for each in ledger.freezes()} == {False}


@pytest.mark.parametrize("resolution", ["late_receipt", "charged"])
def test_late_evidence_settles_the_old_submission_and_touches_nothing_new(ledger, resolution):
    old = ledger.permitted()
    unknown = ledger.receipt(ledger.send(old), "unknown")
    begin(ledger)
    new = ledger.buy(ledger.permitted(run_id=unique("run")), "dog")
    before = list(ledger.call("GetSubmission", id=unknown.id).history)
    assert ledger.get(unknown).resolution == ""
    if resolution == "charged":
        settled = ledger.resolve(unknown, "charged", charge_micros=70)
    else:
        settled = ledger.receipt(unknown, "completed", charge_micros=70)
    assert (settled.resolution, settled.cohort_id) == (resolution, old.cohort_id)
    assert state(settled) != "UNKNOWN"
    after = list(ledger.call("GetSubmission", id=unknown.id).history)
    assert after[: len(before)] == before != after
    assert (ledger.get(new), ledger.money(), ledger.freezes()) == (new, (170, 0), [])
    assert reason(ledger.permit(old, "second")) == "COHORT_CLOSED"


def test_the_old_scopes_links_tasks_and_results_are_out_of_the_new_ones_reach(ledger):
    old, url = ledger.permitted(), f"https://files.test/{unique('clip')}"
    task = ledger.receipt(ledger.send(old), "accepted")
    ledger.receipt(task, "completed", outputs=[{"url": url, "digest": "sha256:clip"}])
    begin(ledger)
    new = ledger.permitted(run_id=unique("run"))
    for session, found in ((old, 1), (new, 0)):
        assert len(ledger.call("ResolveLinks", scope=session.scope, urls=[url]).links) == found
        wanted = {"scope": session.scope, "task_id": task.task_id}
        assert len(ledger.call("ListSubmissions", filter=wanted).submissions) == found
    assert ledger.send(new).id != task.id


def test_guard_jobs_go_on_as_they_were(ledger):
    job = ledger.job(freeze_channel=True)
    ledger.receipt(ledger.send(job), "unknown")
    begin(ledger)
    assert "guard" not in ledger.call("GetCohort").participants
    assert said(ledger.claim(job, "dog")) == "CHANNEL_FROZEN"
    assert [each.left_behind for each in ledger.freezes()] == [False]
    assert said(call_model(ledger, job)) == "model_call"
    ledger.send(job, "dog", kind="image")


def test_the_first_boundary_of_a_cohort_stands(ledger):
    cohort_id = begin(ledger)
    assert not ledger.call("GetCohort").HasField("boundary")
    first, second = (ledger.store.put_named("boundary.json", data) for data in (b"1", b"2"))
    for offered in (first, second):
        assert ledger.call("KeepBoundary", cohort_id=cohort_id, boundary=offered).boundary == first
    begin(ledger)
    assert ledger.call("GetCohort", cohort_id=cohort_id).boundary == first
    assert not ledger.call("GetCohort").HasField("boundary")
