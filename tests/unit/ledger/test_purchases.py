"""A submission's life: its record, its states and its money."""

import pytest

from counterfoil.errors import InputError, NotFound
from counterfoil.v1 import ledger_pb2, purchase_pb2
from tests.support.ledger import said, state, unique


def test_a_claim_writes_the_record_and_the_hold_before_it_answers(ledger):
    session = ledger.open(repetition=2, execution_mode="agent_native", evaluation_profile="full")
    ledger.permit(session, attempt=3, plan_sha256="plan")
    sent = ledger.send(session, stored_digest="stored")
    assert ledger.get(sent) == sent
    assert (state(sent), sent.attempt_id, sent.item_id, sent.settled) == ("SENDING", "2.3.1", "clip", False)
    assert (sent.planned_by, sent.submitted_by) == (ledger.agent, ledger.agent)
    assert (sent.plan_sha256, sent.executed_request_sha256) == ("plan", "stored")
    assert (sent.execution_mode, sent.evaluation_profile) == ("agent_native", "full")
    assert sent.cohort_id == ledger.call("GetCohort").cohort_id
    assert not sent.HasField("charge_micros")
    assert ledger.money() == (0, 100)


@pytest.mark.parametrize(
    ("outcome", "reported", "ends", "charge", "frozen"),
    [
        ("not_sent", None, "NOT_SENT", 0, False),
        ("accepted", 70, "ACKED", None, False),
        ("completed", 70, "SUCCEEDED", 70, False),
        ("completed", None, "SUCCEEDED", None, False),
        ("completed", 101, "SUCCEEDED", 101, True),
        ("rate_limited", None, "FAILED", 0, False),
        ("rejected", None, "FAILED", None, True),
        ("account_rejected", None, "FAILED", None, True),
        ("task_failed", None, "FAILED", None, False),
        ("task_failed", 30, "FAILED", 30, False),
        ("unknown", 70, "UNKNOWN", None, True),
    ],
)
def test_what_came_back_decides_state_money_and_freeze(ledger, outcome, reported, ends, charge, frozen):
    ended = ledger.receipt(ledger.send(ledger.permitted()), outcome, charge_micros=reported)
    assert state(ended) == ends
    assert (ended.charge_micros if ended.HasField("charge_micros") else None) == charge
    assert bool(ended.charge_basis) == (charge is not None)
    assert ledger.money() == ((0, 100) if charge is None else (charge, 0))
    assert bool(ledger.freezes()) == frozen
    assert ended.settled == (ends != "ACKED")


def test_a_repeated_claim_is_granted_only_while_it_is_sending(ledger):
    claim = ledger.claim_of(ledger.permitted())
    first = ledger.do(claim=claim)
    assert ledger.do(claim=claim) == first
    assert ledger.money() == (0, 100)
    ledger.receipt(first.granted, "unknown", from_sender=False)
    again = ledger.do(claim=claim)
    assert (said(again), again.recorded.client_request_id) == ("recorded", first.granted.client_request_id)
    assert state(ledger.receipt(again.recorded, "not_sent")) == "NOT_SENT"
    assert (ledger.money(), ledger.freezes()) == ((0, 0), [])


def test_a_refused_claim_stays_refused_and_is_listed_once(ledger):
    session = ledger.open()
    claim = ledger.claim_of(session)
    refused = ledger.do(claim=claim)
    ledger.permit(session)
    assert ledger.do(claim=claim) == refused
    assert list(ledger.call("ListRefusals", filter={"run_id": ledger.run}).refusals) == [refused.refused]


def test_an_older_state_never_overwrites_a_newer_one(ledger):
    sent = ledger.send(ledger.permitted())
    done = ledger.receipt(sent, "completed", task_id=f"task-{sent.id}", charge_micros=60)
    for outcome in (
        "accepted",
        "unknown",
        "not_sent",
        "rejected",
        "rate_limited",
        "task_failed",
        "completed",
    ):
        assert ledger.receipt(sent, outcome, charge_micros=90) == done
    assert (ledger.money(), ledger.freezes()) == ((60, 0), [])


@pytest.mark.parametrize("outcome", ["unknown", "not_sent", "rejected", "rate_limited"])
def test_a_failed_poll_fails_no_task(ledger, outcome):
    sent = ledger.receipt(ledger.send(ledger.permitted()), "accepted")
    assert ledger.receipt(sent, outcome) == sent


def test_acceptance_without_a_task_id_is_unknown(ledger):
    assert state(ledger.receipt(ledger.send(ledger.permitted()), "accepted", task_id="")) == "UNKNOWN"


def test_only_the_sender_can_say_that_nothing_left(ledger):
    assert state(ledger.receipt(ledger.send(ledger.permitted()), "not_sent", from_sender=False)) == "UNKNOWN"
    assert ledger.money() == (0, 100)


def test_receipts_are_taken_after_the_session_has_ended(ledger):
    session = ledger.permitted()
    sent = ledger.send(session)
    ledger.close(session)
    assert state(ledger.receipt(sent, "accepted")) == "ACKED"
    assert state(ledger.receipt(sent, "completed", from_sender=False)) == "SUCCEEDED"


def test_it_is_settled_once_every_output_is_stored_or_lost_and_its_links_resolve(ledger):
    session = ledger.permitted()
    sent = ledger.receipt(ledger.send(session), "accepted", replies={"create": {"status": 200}})
    waiting = {"filter": {"id": sent.id}, "wait_seconds": 0}
    urls = [{"url": "https://cdn.test/a"}, {"url": "https://cdn.test/b"}]
    assert not ledger.receipt(sent, "completed", outputs=urls, replies={"result": {"status": 200}}).settled
    assert not ledger.receipt(sent, "completed", outputs=[urls[0] | {"digest": "a"}, urls[1]]).settled
    assert ledger.call("AwaitSubmissions", **waiting).reached
    assert not ledger.call("AwaitSubmissions", until_settled=True, **waiting).reached
    ledger.receipt(sent, "completed", outputs=[urls[0], urls[1] | {"lost": "expired"}])
    late = ledger.receipt(sent, "completed", outputs=urls)
    assert [(output.digest, output.lost) for output in late.outputs] == [("a", ""), ("", "expired")]
    assert set(late.replies) == {"create", "result"}
    assert ledger.call("AwaitSubmissions", until_settled=True, **waiting).reached
    asked = [each["url"] for each in urls]
    assert [link.digest for link in ledger.call("ResolveLinks", scope=session.scope, urls=asked).links] == [
        "a"
    ]
    assert not ledger.call("ResolveLinks", scope=ledger.open(agent_id=ledger.rival).scope, urls=asked).links


def test_a_task_that_outlives_its_window_is_settled_and_keeps_its_hold(ledger):
    sent = ledger.receipt(ledger.send(ledger.permitted()), "accepted")
    waiting = ledger.do(watch={"submission_id": sent.id, "waiting_for": "its key"}).recorded
    assert (waiting.waiting_for, waiting.settled) == ("its key", False)
    over = ledger.do(watch={"submission_id": sent.id, "given_up": True}).recorded
    assert (state(over), over.settled, ledger.money()) == ("ACKED", True, (0, 100))
    assert not ledger.receipt(sent, "completed", outputs=[{"url": "https://cdn.test/late"}]).settled


def test_no_text_or_amount_from_a_provider_makes_a_receipt_fail(ledger):
    hostile = "\0" + "".join(unique("é") for _ in range(8000))
    session = ledger.permitted()
    texts = dict.fromkeys(("task_id", "provider_request_id", "error_code", "detail"), hostile)
    outputs = [{"url": hostile, "digest": "d", "media_type": hostile}]
    done = ledger.receipt(
        ledger.send(session), "completed", charge_micros=2**63 - 1, outputs=outputs, **texts
    )
    assert (state(done), done.task_id, len(done.detail)) == ("SUCCEEDED", hostile, 2000)
    assert "\0" not in done.detail + done.error_code
    assert (ledger.money(), len(ledger.freezes())) == ((0, 100), 1)
    assert list(ledger.call("ListSubmissions", filter={"task_id": hostile}).submissions) == [done]
    assert ledger.call("ResolveLinks", scope=session.scope, urls=[hostile]).links[0].digest == "d"


def test_a_faulty_operation_leaves_no_trace_and_the_others_stand(ledger):
    first, second = ledger.permitted("a"), ledger.permitted("b")
    operations = [
        {"claim": ledger.claim_of(first)},
        {"receipt": {"submission_id": "sub_none", "outcome": purchase_pb2.OUTCOME_COMPLETED}},
        {"claim": ledger.claim_of(second, "dog", hold_micros=-1)},
        {"claim": ledger.claim_of(ledger_pb2.Session(id="nobody\0"))},
        {},
        {"claim": ledger.claim_of(second, "dog")},
    ]
    results = ledger.call("Transact", operations=operations).results
    assert [said(result) for result in results] == ["granted", "error", "error", "error", "error", "granted"]
    assert "sub_none" in results[1].error
    listed = ledger.call("ListSubmissions", filter={"run_id": ledger.run}).submissions
    assert list(listed) == [results[0].granted, results[5].granted]
    assert ledger.money() == (0, 200)


def test_the_history_explains_the_money(ledger):
    sent = ledger.receipt(ledger.send(ledger.permitted()), "accepted")
    ledger.receipt(sent, "completed", charge_micros=80, charge_basis=purchase_pb2.CHARGE_BASIS_REPORTED_UNITS)
    history = ledger.call("GetSubmission", id=sent.id[:-2]).history
    assert [(entry.event, entry.held_micros, entry.charged_micros) for entry in history] == [
        ("claimed", 100, 0),
        ("acked", 0, 0),
        ("succeeded", 0, 0),
        ("charged", -100, 80),
    ]
    assert history[-1].detail == "reported_units"
    page = ledger.call("ListEntries", page={"token": str(history[0].sequence), "size": 3})
    assert list(page.entries) == history[1:]


def test_lists_come_in_pages_oldest_first(ledger):
    sent = [ledger.send(ledger.permitted(str(n)), n) for n in range(5)]
    seen, token = [], ""
    for _ in range(3):
        page = ledger.call("ListSubmissions", filter={"run_id": ledger.run}, page={"size": 2, "token": token})
        seen, token = [*seen, *page.submissions], page.next_token
    assert (seen, token) == (sent, "")
    done = ledger.receipt(sent[3], "completed")
    for wanted in ({"settled": True}, {"states": [done.state]}, {"permit_id": done.permit_id}):
        assert list(ledger.call("ListSubmissions", filter=wanted | {"run_id": ledger.run}).submissions) == [
            done
        ]
    with pytest.raises(InputError, match="page token"):
        ledger.call("ListSubmissions", page={"token": "x"})
    with pytest.raises(InputError, match="more of the id"):
        ledger.call("GetSubmission", id="sub_")
    with pytest.raises(NotFound):
        ledger.call("GetSubmission", id="sub_x")


def test_the_submitters_own_refusal_is_booked_to_the_trial_once(ledger):
    session = ledger.permitted()
    reported = {"id": unique("ref"), "reason": purchase_pb2.REFUSAL_REASON_NO_PRICE, "session_id": session.id}
    assert ledger.do(refusal=reported) == ledger.do(refusal=reported)
    (listed,) = ledger.call("ListRefusals", filter={"session_id": session.id}).refusals
    assert (listed.run_id, listed.agent_id, listed.case_id, listed.item_id) == (
        ledger.run,
        ledger.agent,
        "U01",
        "clip",
    )
