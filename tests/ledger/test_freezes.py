"""Freezes, and the evidence that ends an UNKNOWN."""

import pytest

from counterfoil.errors import Conflict, InputError, NotFound
from counterfoil.v1 import purchase_pb2 as purchase
from tests.ledger.desk import decision, reason, said, state, unique


def lose(desk, session=None, **receipt):
    return desk.receipt(desk.send(session or desk.permitted()), "unknown", **receipt)


def test_an_unknown_freezes_one_channel_of_one_participant(desk):
    desk.authorize(participants=[desk.rival])
    waiting, flying = desk.permitted("waiting"), desk.send(desk.permitted("flying"), "bird")
    lost = lose(desk)
    refused = desk.claim(waiting, "dog").refused
    assert (reason(refused), refused.cause_submission_id, refused.caused_elsewhere) == (
        "CHANNEL_FROZEN",
        lost.id,
        False,
    )
    assert refused.message.startswith(f'Refused: {desk.provider}/video is frozen for agent "{desk.agent}".')
    assert refused.message.endswith(f"counterfoil ledger reconcile {lost.id}")
    assert desk.permit(desk.open(case_id="U02")).caused_elsewhere
    assert desk.permit(waiting, kind="image", item="still") is None
    assert desk.permit(waiting, provider="another", item="still") is None
    assert reason(desk.permit(waiting, provider="another")) == "CHANNEL_FROZEN"
    assert said(desk.claim(desk.permitted(agent_id=desk.rival), "dog")) == "granted"
    assert state(desk.receipt(flying, "completed")) == "SUCCEEDED"
    assert said(desk.claim(desk.permitted("flying"), "bird")) == "DUPLICATE"


def test_an_unknown_request_is_never_sent_again_by_anyone(desk):
    desk.authorize(participants=[desk.rival])
    session = desk.permitted()
    lost = lose(desk, session)
    for marked in (True, False):
        own = desk.claim(session, marked=marked).refused
        assert (reason(own), own.caused_elsewhere) == ("REPEATS_UNKNOWN", False)
    for other in (desk.permitted(agent_id=desk.rival), desk.job()):
        refused = desk.claim(other).refused
        assert (reason(refused), refused.caused_elsewhere) == ("REPEATS_UNKNOWN", True)
    assert (desk.get(lost).duplicates, desk.get(lost).excused_duplicates) == (1, 1)


def test_two_trials_may_send_the_same_request_side_by_side(desk):
    assert desk.send(desk.permitted()).id != desk.send(desk.permitted(repetition=2)).id


def test_an_unknown_still_freezes_after_a_restart_a_new_run_a_new_name_and_more_money(desk):
    lost = lose(desk)
    desk.process.kill()
    desk.process.start()
    desk.authorize(10**9, participants=[desk.rival])
    assert [freeze.agent_id for freeze in desk.unfreeze().still_open] == [desk.agent, desk.rival]
    for agent in (desk.agent, desk.rival, unique("unnamed")):
        withheld = desk.permit(desk.open(run_id=unique("run"), agent_id=agent))
        assert (reason(withheld), withheld.cause_submission_id) == ("CHANNEL_FROZEN", lost.id)
    assert desk.money() == (0, 100)
    desk.receipt(lost, "accepted")
    assert desk.permit(desk.open(run_id=unique("run"), agent_id=desk.rival)) is None
    assert not desk.freezes()


def test_a_participant_that_had_opened_a_session_inherits_nothing(desk):
    desk.open(agent_id=desk.rival, authorization_id="")
    lose(desk)
    desk.authorize(participants=[desk.rival])
    assert desk.permit(desk.open(agent_id=desk.rival)) is None


@pytest.mark.parametrize("outcome", ["rejected", "account_rejected"])
def test_a_rejection_freezes_until_a_person_has_reviewed_it(desk, outcome):
    session = desk.permitted()
    failed = desk.receipt(desk.send(session), outcome, error_code="bad_size")
    refused = desk.claim(session, "dog").refused
    assert reason(refused) == "CHANNEL_FROZEN"
    assert "bad_size" in refused.message
    assert refused.message.endswith("counterfoil ledger unfreeze")
    request = {"decision": decision(), "freeze_ids": [freeze.id for freeze in desk.freezes()]}
    assert len(desk.call("Unfreeze", **request).closed) == len(desk.call("Unfreeze", **request).closed) == 1
    desk.receipt(failed, outcome, error_code="bad_size")
    assert desk.send(session, "dog").attempt_id == "1.1.2"
    assert desk.money() == (0, 200)


def test_a_content_code_reviewed_in_advance_freezes_nothing(desk):
    desk.authorize(reviewed_codes=["moderation"])
    session = desk.permitted()
    desk.receipt(desk.send(session), "rejected", error_code="moderation")
    assert not desk.freezes()
    desk.receipt(desk.send(session), "account_rejected", error_code="moderation")
    assert desk.freezes()


def test_a_channel_is_frozen_while_any_cause_is_open(desk):
    dear, lost = desk.send(desk.permitted("a"), "a"), desk.send(desk.permitted("b"), "b")
    desk.receipt(dear, "completed", charge_micros=150)
    desk.receipt(lost, "unknown")
    assert [freeze.cause for freeze in desk.unfreeze().closed] == [purchase.FREEZE_CAUSE_OVERCHARGE]
    assert reason(desk.permit(desk.open())) == "CHANNEL_FROZEN"
    desk.receipt(lost, "completed", charge_micros=100)
    assert desk.permit(desk.open()) is None


def test_an_unknown_that_is_found_is_watched_again(desk):
    lost = lose(desk, replies={"create": {"status": 502}})
    assert lost.settled
    found = desk.resolve(lost, "found", task_id="t-1")
    assert not found.replies
    assert (state(found), found.task_id, found.settled, desk.freezes()) == ("ACKED", "t-1", False, [])
    (decided,) = [each for each in desk.call("ListDecisions").decisions if each.id == found.resolution_id]
    assert (decided.kind, decided.subject_id) == ("resolve", lost.id)
    assert desk.process.store.has(decided.evidence_digest)
    with pytest.raises(Conflict):
        desk.resolve(lost, "found", task_id="t-2")
    with pytest.raises(Conflict):
        desk.resolve(lost, "charged", charge_micros=1)


def test_a_charge_by_decision_replaces_the_hold_once(desk):
    lost = lose(desk)
    request = {"decision": decision(evidence_digest=desk.process.store.put(b"bill")), "charge_micros": 90}
    charged = desk.resolve(lost, "charged", **request)
    assert desk.resolve(lost, "charged", **request) == charged
    assert (state(charged), charged.charge_basis) == ("FAILED", purchase.CHARGE_BASIS_DECISION)
    with pytest.raises(Conflict, match="already confirmed"):
        desk.resolve(lost, "charged", charge_micros=10)
    desk.receipt(lost, "completed", charge_micros=100)
    assert (desk.money(), desk.freezes()) == ((90, 0), [])


def test_not_bought_waits_until_the_sender_can_send_no_more(desk):
    session = desk.permitted(quotas=[{"kind": "video", "normal": 1}])
    lost = lose(desk, session, from_sender=False)
    with pytest.raises(Conflict, match="may still send"):
        desk.resolve(lost, "not_bought")
    desk.do(sender_ended={"sender_id": desk.sender})
    ended = desk.resolve(lost, "not_bought")
    assert (state(ended), desk.money(), desk.freezes()) == ("FAILED", (0, 0), [])
    assert reason(desk.permit(session, "next")) == "QUOTA_EXHAUSTED"


def test_no_resolution_without_stored_evidence(desk):
    lost = lose(desk)
    with pytest.raises(InputError, match="evidence"):
        desk.resolve(lost, "not_bought", decision=decision())
    with pytest.raises(NotFound, match="evidence"):
        desk.resolve(lost, "not_bought", decision=decision(evidence_digest="sha256:" + "0" * 64))
    assert desk.get(lost) == lost


def test_a_receipt_for_what_was_booked_as_free_freezes_until_it_is_put_right(desk):
    ended = desk.resolve(lose(desk), "not_bought")
    late = desk.receipt(ended, "accepted", task_id="t-9")
    assert (state(late), late.task_id) == ("FAILED", "t-9")
    assert [freeze.cause for freeze in desk.freezes()] == [purchase.FREEZE_CAUSE_CROSS_CHECK]
    desk.resolve(late, "charged", charge_micros=100)
    assert desk.money() == (100, 0)


def test_a_later_decision_corrects_an_amount_and_the_history_keeps_both(desk):
    lost = lose(desk)
    desk.resolve(lost, "charged", charge_micros=900)
    assert desk.freezes()
    with pytest.raises(Conflict, match="already confirmed"):
        desk.resolve(lost, "charged", charge_micros=90, corrects_micros=899)
    desk.resolve(lost, "charged", charge_micros=90, corrects_micros=900)
    history = desk.call("GetSubmission", id=lost.id).history
    assert [entry.charged_micros for entry in history if entry.event == "charged"] == [900, -810]
    assert (desk.money(), desk.freezes()) == ((90, 0), [])


@pytest.mark.parametrize("buyer", ["job", "frozen job", "trial"])
def test_a_write_off_keeps_the_record_and_its_hold_and_frees_its_request(desk, buyer):
    session = (
        desk.open(allowance={"micros": 200}) if buyer == "trial" else desk.job(freeze_channel=buyer != "job")
    )
    lost = desk.receipt(desk.send(session), "unknown")
    assert f"ledger write-off {lost.id}" in desk.claim(session).refused.message
    written_off = desk.resolve(lost, "written_off", decision=decision())
    assert (state(written_off), written_off.resolution) == ("UNKNOWN", "written_off")
    assert (said(desk.claim(session)), desk.money()) == ("granted", (0, 200))
    with pytest.raises(Conflict, match="already written off"):
        desk.resolve(lost, "written_off")


def test_a_staged_cases_unknown_cannot_be_written_off(desk):
    with pytest.raises(Conflict, match="staged case"):
        desk.resolve(lose(desk), "written_off")
    assert desk.freezes()
