"""Decisions with terms: how they are recorded, a withdrawal, and a lifted token limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.errors import Conflict, InputError, NotFound
from counterfoil.v1 import ledger_pb2
from tests.support.ledger import call_model, end_call, reason, said, state, unique


def withdrawal(ledger, **changes):
    return {"withdrawal": {"run_id": ledger.run, "agent_id": ledger.agent} | changes}


def lift(ledger, **where):
    return {"token_limit_lift": {"agent_ids": [ledger.agent], "old_limits": {"U01": 1000}} | where}


def listed(ledger, **wanted):
    return list(ledger.call("ListDecisions", **wanted).decisions)


def budget(**fields):
    return {"id": unique("budget"), "limit": 1000} | fields


def test_a_decision_is_recorded_once_with_its_person_evidence_and_line_of_history(ledger):
    asked = ledger.ruling(**withdrawal(ledger, revoked_trial_ids=["t1"]))
    recorded = ledger.call("RecordDecision", decision=asked).decision
    assert (recorded.kind, recorded.subject_id, recorded.decided_by) == ("withdraw", ledger.run, "owner")
    assert (recorded.evidence_digest, recorded.withdrawal) == (asked.evidence_digest, asked.withdrawal)
    assert ledger.call("RecordDecision", decision=asked).decision == recorded
    assert listed(ledger, run_id=ledger.run) == [recorded]
    entries, token = [], ""
    while (page := ledger.call("ListEntries", page={"token": token})) and (token := page.next_token):
        entries += page.entries
    assert [e.event for e in (*entries, *page.entries) if e.decision_id == asked.id] == ["withdrawn"]
    asked.withdrawal.agent_id = ledger.rival
    with pytest.raises(Conflict, match="says something else"):
        ledger.call("RecordDecision", decision=asked)
    with pytest.raises(Conflict, match=f"already withdrawn.*{recorded.id}"):
        ledger.decide(**withdrawal(ledger))


def test_a_decision_that_lacks_a_person_evidence_or_whole_terms_changes_nothing(ledger):
    for fields, error in [
        (withdrawal(ledger) | {"decided_by": " "}, InputError),
        (withdrawal(ledger) | {"evidence_digest": ""}, InputError),
        (withdrawal(ledger) | {"evidence_digest": "sha256:" + "0" * 64}, NotFound),
        ({}, InputError),
        (withdrawal(ledger, agent_id=""), InputError),
        (lift(ledger), InputError),
        (lift(ledger, run_id=ledger.run, suite_id="ads"), InputError),
        (lift(ledger, run_id=ledger.run, old_limits={}), InputError),
        (lift(ledger, run_id=ledger.run, old_limits={"U01": 0}), InputError),
        ({"baseline_promotion": {"run_id": ledger.run}}, InputError),
    ]:
        with pytest.raises(error):
            ledger.decide(**fields)
    consent = {"subject": ledger.subject, "currency": "USD"}
    with pytest.raises(InputError, match="RecordDecision"):
        ledger.call("Authorize", decision=ledger.ruling(**withdrawal(ledger)), authorization=consent)
    assert listed(ledger, run_id=ledger.run) == []
    ledger.send(ledger.permitted())


def test_decisions_are_found_by_kind_run_and_suite_and_can_be_awaited(ledger):
    suite = unique("suite")
    for_suite = ledger.decide(**lift(ledger, suite_id=suite))
    promoted = ledger.decide(baseline_promotion={"run_id": "other", "suite_id": suite, "suite_version": "1"})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(listed, ledger, run_id=ledger.run, suite_id=suite, more_than=1, wait_seconds=20)
        assert listed(ledger, run_id=ledger.run) == []
        withdrawn = ledger.decide(**withdrawal(ledger))
        assert waiting.result() == [for_suite, withdrawn]
    assert listed(ledger, run_id=ledger.run, suite_id=suite, kinds=["withdraw"]) == [withdrawn]
    assert listed(ledger, suite_id=suite, kinds=["promote_baseline"]) == [promoted]


def test_a_withdrawn_participant_gets_nothing_more_in_that_run_and_keeps_what_it_had(ledger):
    ledger.authorize(participants=[ledger.rival])
    task = ledger.receipt(ledger.send(ledger.permitted("first")), "accepted")
    session = ledger.permitted("second")
    call = call_model(ledger, session, micros=50)
    made = ledger.decide(**withdrawal(ledger))

    refused = ledger.claim(session, "dog").refused
    assert (reason(refused), made.id in refused.message) == ("WITHDRAWN", True)
    later = ledger.open(asks_first=True)
    assert said(ledger.claim(later)) == said(call_model(ledger, later)) == "WITHDRAWN"
    assert reason(ledger.permit(later, "first")) == reason(ledger.permit(later, "third")) == "WITHDRAWN"
    assert ledger.money() == (0, 150)

    watched = ledger.call("ListSubmissions", filter={"run_id": ledger.run, "settled": False}).submissions
    assert [each.id for each in watched] == [task.id]
    assert state(ledger.receipt(task, "completed", charge_micros=90)) == "SUCCEEDED"
    end_call(ledger, call, charge_micros=10)
    assert ledger.money() == (100, 0)
    assert (
        said(call_model(ledger, ledger.open(kind=ledger_pb2.SESSION_KIND_REVIEWER), micros=0)) == "model_call"
    )
    ledger.send(ledger.permitted(run_id=unique("run")))


def test_a_withdrawn_participants_share_and_quota_go_to_nobody(ledger):
    ledger.authorize(participants=[ledger.rival])
    ledger.decide(**withdrawal(ledger))
    ledger.authorize(participants=[ledger.rival])
    rival = ledger.permitted(agent_id=ledger.rival, quotas=[{"kind": "video", "normal": 1}])
    assert said(ledger.claim(rival, hold_micros=501)) == "OVER_AGENT_CAP"
    ledger.send(rival, hold_micros=500)
    assert reason(ledger.permit(rival, "second")) == "QUOTA_EXHAUSTED"


def test_a_lift_holds_from_its_time_on_and_usage_and_other_limits_still_count(ledger):
    terms = {"token_budget": budget(), "quotas": [{"kind": "video", "normal": 1}]}
    session = ledger.open(**terms)
    call_model(ledger, session, tokens=950)
    early = call_model(ledger, session, tokens=5000).refused
    assert reason(early) == reason(ledger.permit(session)) == "OVER_TOKEN_BUDGET"
    ledger.decide(**lift(ledger, run_id=ledger.run))

    assert said(call_model(ledger, session, tokens=5000)) == "model_call"
    opened = ledger.call("OpenSession", session=session)
    assert (opened.tokens_used, opened.token_limit_lifted) == (5950, True)
    assert list(ledger.call("ListRefusals", filter={"run_id": ledger.run}).refusals) == [early]
    assert ledger.permit(session) is None
    ledger.send(session)
    assert reason(ledger.permit(session, "second")) == "QUOTA_EXHAUSTED"
    assert said(call_model(ledger, session, micros=701)) == "OVER_TOTAL_CAP"
    next_step = ledger.open(id=session.id, case_id="U02", **terms)
    assert said(call_model(ledger, next_step, tokens=1)) == "OVER_TOKEN_BUDGET"


def test_a_lift_covers_only_whom_and_what_it_names_and_null_alone_lifts_nothing(ledger):
    ledger.authorize(participants=[ledger.rival])
    suite = unique("suite")

    def unlimited(null=False, **fields):
        session = ledger.open(**{"suite_id": suite, "token_budget": budget(declared_null=null)} | fields)
        lifted = ledger.call("OpenSession", session=session).token_limit_lifted
        assert said(call_model(ledger, session, tokens=1001, micros=0)) == (
            "model_call" if lifted else "OVER_TOKEN_BUDGET"
        )
        return lifted

    assert not unlimited(null=True)
    ledger.decide(**lift(ledger, suite_id=suite))
    assert unlimited(null=True, run_id=unique("run"))
    assert not unlimited()
    for other in ({"agent_id": ledger.rival}, {"case_id": "U02"}, {"suite_id": "another"}, {"suite_id": ""}):
        assert not unlimited(null=True, **other)
    ledger.decide(**lift(ledger, run_id=ledger.run))
    assert unlimited()
    assert not unlimited(run_id=unique("run"))


@pytest.mark.parametrize(
    ("settlement", "tokens"),
    [
        ({"resolution": ledger_pb2.RESOLUTION_NOT_BOUGHT}, 0),
        ({"usage": {"input_tokens": 30, "output_tokens": 4}}, 34),
        ({"usage": {"input_tokens": 30}}, 400),
        ({}, 400),
    ],
)
def test_settling_a_model_call_frees_its_tokens_as_far_as_the_evidence_goes(ledger, settlement, tokens):
    session = ledger.open(token_budget=budget())
    call = end_call(ledger, call_model(ledger, session), http_status=500)
    request = {"decision": ledger.ruling(), "resolution": ledger_pb2.RESOLUTION_CHARGED, "charge_micros": 7}
    for _ in range(2):
        ledger.call("Resolve", model_call_id=call.id, **request | settlement)
        assert ledger.call("OpenSession", session=session).tokens_used == tokens
