"""Freezes, and the evidence that ends an UNKNOWN."""

import pytest

from counterfoil.errors import Conflict, InputError, NotFound
from counterfoil.v1 import purchase_pb2
from tests.support.ledger import decision, reason, said, state


def lose(ledger, session=None, **receipt):
    return ledger.receipt(ledger.send(session or ledger.permitted()), "unknown", **receipt)


def test_an_unknown_freezes_one_channel_of_one_participant(ledger):
    ledger.authorize(participants=[ledger.rival])
    waiting, flying = ledger.permitted("waiting"), ledger.send(ledger.permitted("flying"), "bird")
    lost = lose(ledger)
    refused = ledger.claim(waiting, "dog").refused
    assert (reason(refused), refused.cause_submission_id, refused.caused_elsewhere) == (
        "CHANNEL_FROZEN",
        lost.id,
        False,
    )
    assert refused.message.startswith(
        f'Refused: {ledger.provider}/video is frozen for agent "{ledger.agent}".'
    )
    assert refused.message.endswith(f"counterfoil ledger reconcile {lost.id}")
    assert ledger.permit(ledger.open(case_id="U02")).caused_elsewhere
    assert ledger.permit(waiting, kind="image", item="still") is None
    assert ledger.permit(waiting, provider="another", item="still") is None
    assert reason(ledger.permit(waiting, provider="another")) == "CHANNEL_FROZEN"
    assert said(ledger.claim(ledger.permitted(agent_id=ledger.rival), "dog")) == "granted"
    assert state(ledger.receipt(flying, "completed")) == "SUCCEEDED"
    assert said(ledger.claim(ledger.permitted("flying"), "bird")) == "DUPLICATE"


def test_an_unknown_request_is_never_sent_again_by_anyone(ledger):
    ledger.authorize(participants=[ledger.rival])
    session = ledger.permitted()
    lost = lose(ledger, session)
    for marked in (True, False):
        own = ledger.claim(session, marked=marked).refused
        assert (reason(own), own.caused_elsewhere) == ("REPEATS_UNKNOWN", False)
    for other in (ledger.permitted(agent_id=ledger.rival), ledger.job()):
        refused = ledger.claim(other).refused
        assert (reason(refused), refused.caused_elsewhere) == ("REPEATS_UNKNOWN", True)
    assert (ledger.get(lost).duplicates, ledger.get(lost).excused_duplicates) == (1, 1)


def test_two_trials_may_send_the_same_request_side_by_side(ledger):
    assert ledger.send(ledger.permitted()).id != ledger.send(ledger.permitted(repetition=2)).id


def test_a_participant_that_had_opened_a_session_inherits_nothing(ledger):
    ledger.open(agent_id=ledger.rival, authorization_id="")
    lose(ledger)
    ledger.authorize(participants=[ledger.rival])
    assert ledger.permit(ledger.open(agent_id=ledger.rival)) is None


@pytest.mark.parametrize("outcome", ["rejected", "account_rejected"])
def test_a_rejection_freezes_until_a_person_has_reviewed_it(ledger, outcome):
    session = ledger.permitted()
    failed = ledger.receipt(ledger.send(session), outcome, error_code="bad_size")
    refused = ledger.claim(session, "dog").refused
    assert reason(refused) == "CHANNEL_FROZEN"
    assert "bad_size" in refused.message
    assert refused.message.endswith("counterfoil ledger unfreeze")
    request = {"decision": decision(), "freeze_ids": [freeze.id for freeze in ledger.freezes()]}
    assert (
        len(ledger.call("Unfreeze", **request).closed) == len(ledger.call("Unfreeze", **request).closed) == 1
    )
    ledger.receipt(failed, outcome, error_code="bad_size")
    assert ledger.send(session, "dog").attempt_id == "1.1.2"
    assert ledger.money() == (0, 200)


def test_a_content_code_reviewed_in_advance_freezes_nothing(ledger):
    ledger.authorize(reviewed_codes=["moderation"])
    session = ledger.permitted()
    ledger.receipt(ledger.send(session), "rejected", error_code="moderation")
    assert not ledger.freezes()
    ledger.receipt(ledger.send(session), "account_rejected", error_code="moderation")
    assert ledger.freezes()


def test_a_channel_is_frozen_while_any_cause_is_open(ledger):
    dear, lost = ledger.send(ledger.permitted("a"), "a"), ledger.send(ledger.permitted("b"), "b")
    ledger.receipt(dear, "completed", charge_micros=150)
    ledger.receipt(lost, "unknown")
    assert [freeze.cause for freeze in ledger.unfreeze().closed] == [purchase_pb2.FREEZE_CAUSE_OVERCHARGE]
    assert reason(ledger.permit(ledger.open())) == "CHANNEL_FROZEN"
    ledger.receipt(lost, "completed", charge_micros=100)
    assert ledger.permit(ledger.open()) is None


def test_an_unknown_that_is_found_is_watched_again(ledger):
    lost = lose(ledger, replies={"create": {"status": 502}})
    assert lost.settled
    found = ledger.resolve(lost, "found", task_id="t-1")
    assert not found.replies
    assert (state(found), found.task_id, found.settled, ledger.freezes()) == ("ACKED", "t-1", False, [])
    (decided,) = [each for each in ledger.call("ListDecisions").decisions if each.id == found.resolution_id]
    assert (decided.kind, decided.subject_id) == ("resolve", lost.id)
    assert ledger.store.has(decided.evidence_digest)
    with pytest.raises(Conflict):
        ledger.resolve(lost, "found", task_id="t-2")
    with pytest.raises(Conflict):
        ledger.resolve(lost, "charged", charge_micros=1)


def test_a_charge_by_decision_replaces_the_hold_once(ledger):
    lost = lose(ledger)
    request = {"decision": decision(evidence_digest=ledger.store.put(b"bill")), "charge_micros": 90}
    charged = ledger.resolve(lost, "charged", **request)
    assert ledger.resolve(lost, "charged", **request) == charged
    assert (state(charged), charged.charge_basis) == ("FAILED", purchase_pb2.CHARGE_BASIS_DECISION)
    with pytest.raises(Conflict, match="already confirmed"):
        ledger.resolve(lost, "charged", charge_micros=10)
    ledger.receipt(lost, "completed", charge_micros=100)
    assert (ledger.money(), ledger.freezes()) == ((90, 0), [])


def test_not_bought_waits_until_the_sender_can_send_no_more(ledger):
    session = ledger.permitted(quotas=[{"kind": "video", "normal": 1}])
    lost = lose(ledger, session, from_sender=False)
    with pytest.raises(Conflict, match="may still send"):
        ledger.resolve(lost, "not_bought")
    ledger.do(sender_ended={"sender_id": ledger.sender})
    ended = ledger.resolve(lost, "not_bought")
    assert (state(ended), ledger.money(), ledger.freezes()) == ("FAILED", (0, 0), [])
    assert reason(ledger.permit(session, "next")) == "QUOTA_EXHAUSTED"


def test_no_resolution_without_stored_evidence(ledger):
    lost = lose(ledger)
    with pytest.raises(InputError, match="evidence"):
        ledger.resolve(lost, "not_bought", decision=decision())
    with pytest.raises(NotFound, match="evidence"):
        ledger.resolve(lost, "not_bought", decision=decision(evidence_digest="sha256:" + "0" * 64))
    assert ledger.get(lost) == lost


def test_a_receipt_for_what_was_booked_as_free_freezes_until_it_is_put_right(ledger):
    ended = ledger.resolve(lose(ledger), "not_bought")
    late = ledger.receipt(ended, "accepted", task_id="t-9")
    assert (state(late), late.task_id) == ("FAILED", "t-9")
    assert [freeze.cause for freeze in ledger.freezes()] == [purchase_pb2.FREEZE_CAUSE_CROSS_CHECK]
    ledger.resolve(late, "charged", charge_micros=100)
    assert ledger.money() == (100, 0)


def test_a_later_decision_corrects_an_amount_and_the_history_keeps_both(ledger):
    lost = lose(ledger)
    ledger.resolve(lost, "charged", charge_micros=900)
    assert ledger.freezes()
    with pytest.raises(Conflict, match="already confirmed"):
        ledger.resolve(lost, "charged", charge_micros=90, corrects_micros=899)
    ledger.resolve(lost, "charged", charge_micros=90, corrects_micros=900)
    history = ledger.call("GetSubmission", id=lost.id).history
    assert [entry.charged_micros for entry in history if entry.event == "charged"] == [900, -810]
    assert (ledger.money(), ledger.freezes()) == ((90, 0), [])


@pytest.mark.parametrize("buyer", ["job", "frozen job", "trial"])
def test_a_write_off_keeps_the_record_and_its_hold_and_frees_its_request(ledger, buyer):
    session = (
        ledger.open(allowance={"micros": 200})
        if buyer == "trial"
        else ledger.job(freeze_channel=buyer != "job")
    )
    lost = ledger.receipt(ledger.send(session), "unknown")
    assert f"ledger write-off {lost.id}" in ledger.claim(session).refused.message
    written_off = ledger.resolve(lost, "written_off", decision=decision())
    assert (state(written_off), written_off.resolution) == ("UNKNOWN", "written_off")
    assert (said(ledger.claim(session)), ledger.money()) == ("granted", (0, 200))
    with pytest.raises(Conflict, match="already written off"):
        ledger.resolve(lost, "written_off")


def test_a_staged_cases_unknown_cannot_be_written_off(ledger):
    with pytest.raises(Conflict, match="staged case"):
        ledger.resolve(lose(ledger), "written_off")
    assert ledger.freezes()
