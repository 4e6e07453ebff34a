"""Permits, duplicates and quotas."""

import pytest

from counterfoil.errors import Conflict, NotFound
from counterfoil.v1 import purchase_pb2
from tests.support.ledger import reason, said

NORMAL, RESERVE = purchase_pb2.QUOTA_POOL_NORMAL, purchase_pb2.QUOTA_POOL_RESERVE


def quota(normal, reserve):
    return [{"kind": "video", "normal": normal, "reserve": reserve}]


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        ({}, "granted"),
        ({"provider": "another"}, "OUTSIDE_PERMIT"),
        ({"kind": "image"}, "OUTSIDE_PERMIT"),
        ({"model": "dearer"}, "OUTSIDE_PERMIT"),
        ({"params": {"seconds": "10"}}, "OUTSIDE_PERMIT"),
        ({"params": {"seconds": "sNaN"}}, "OUTSIDE_PERMIT"),
        ({"params": {}}, "OUTSIDE_PERMIT"),
        ({"inputs": ["photo", "other"]}, "UNAPPROVED_INPUT"),
        ({"unresolved_inputs": ["https://elsewhere.test/a.png"]}, "UNAPPROVED_INPUT"),
        ({"content_sha256": "edited"}, "PLAN_MISMATCH"),
        ({"currency": "EUR"}, "WRONG_CURRENCY"),
    ],
)
def test_a_request_must_be_what_the_permit_describes(ledger, change, answer):
    session = ledger.open()
    terms = {"model": "kling", "params": {"seconds": "5"}, "approved_inputs": ["photo"]}
    ledger.permit(session, approved_content_sha256="plan", **terms)
    request = {"params": {"seconds": "5.0"}, "inputs": ["photo"], "content_sha256": "plan"}
    assert said(ledger.claim(session, **request | change)) == answer
    assert ledger.money() == (0, 100 if answer == "granted" else 0)


def test_each_turn_begins_with_no_permit_and_an_ended_session_buys_nothing(ledger):
    session = ledger.permitted()
    again = ledger.open(id=session.id, token_digest=session.token_digest, case_id="U02")
    assert ledger.call("FindSession", token_digest=session.token_digest).session == again
    refused = ledger.claim(again).refused
    assert (reason(refused), refused.case_id, refused.item_id) == ("NO_PERMIT", "U02", "")
    ledger.permit(again)
    ledger.close(again)
    assert said(ledger.claim(again)) == reason(ledger.permit(again)) == "SESSION_ENDED"
    with pytest.raises(NotFound):
        ledger.call("FindSession", token_digest=session.token_digest)


def test_a_session_id_or_token_cannot_pass_to_another_agent(ledger):
    session = ledger.open()
    with pytest.raises(Conflict):
        ledger.open(id=session.id, agent_id=ledger.rival)
    with pytest.raises(Conflict):
        ledger.open(token_digest=session.token_digest)


def test_an_item_is_bought_once_across_turns_attempts_and_permit_ids(ledger):
    first = ledger.buy(ledger.permitted())
    later = ledger.open()
    assert ledger.permit(later, attempt=2, id="another") is None
    assert said(ledger.claim(later, "dog")) == "PERMIT_USED"
    assert ledger.claim(later).shared.submission.id == first.id
    assert ledger.money() == (100, 0)


def test_asking_twice_is_the_agents_duplicate_and_is_counted_once(ledger):
    session = ledger.permitted()
    first, claim = ledger.send(session), ledger.claim_of(session)
    assert said(ledger.do(claim=claim)) == said(ledger.do(claim=claim)) == "DUPLICATE"
    assert (ledger.get(first).duplicates, ledger.get(first).excused_duplicates) == (1, 0)


@pytest.mark.parametrize("excuse", ["marked", "abandoned", "interrupted"])
def test_a_timeout_or_an_interruption_excuses_a_duplicate(ledger, excuse):
    session = ledger.permitted()
    first = ledger.send(session)
    if excuse == "abandoned":
        ledger.deliver(first, "abandoned")
    ledger.permit(session, interrupted=excuse == "interrupted")
    assert said(ledger.claim(session, marked=excuse == "marked")) == "RETRY"
    assert (ledger.get(first).duplicates, ledger.get(first).excused_duplicates) == (0, 1)


def test_a_late_report_of_leaving_does_not_excuse_a_caller_that_had_its_reply(ledger):
    session = ledger.permitted()
    ledger.deliver(ledger.buy(session), "abandoned")
    assert said(ledger.claim(session)) == "DUPLICATE"


def test_further_tries_draw_on_the_reserve_and_starve_no_other_item(ledger):
    session = ledger.permitted(quotas=quota(2, 1))
    tries = [ledger.receipt(ledger.send(session), "task_failed") for _ in range(2)]
    assert [(each.pool, each.attempt_id) for each in tries] == [(NORMAL, "1.1.1"), (RESERVE, "1.1.2")]
    assert said(ledger.claim(session)) == reason(ledger.permit(session)) == "QUOTA_EXHAUSTED"
    assert ledger.permit(session, "second") is None
    assert ledger.send(session, "dog").pool == NORMAL
    assert reason(ledger.permit(session, "third")) == "QUOTA_EXHAUSTED"
    assert said(ledger.claim(session, "bird")) == "NO_PERMIT"
    assert ledger.permit(session, "second") is None
    assert ledger.money() == (0, 300)


def test_what_was_never_sent_or_was_rate_limited_costs_no_further_slot(ledger):
    session = ledger.permitted(quotas=quota(1, 0))
    for outcome in ("not_sent", "rate_limited", "rate_limited", "not_sent", "rate_limited"):
        assert ledger.receipt(ledger.send(session), outcome).pool == NORMAL
        other = reason(ledger.permit(ledger.open(quotas=quota(1, 0)), "other"))
        assert other == (None if outcome == "not_sent" else "QUOTA_EXHAUSTED")
    assert ledger.send(session).attempt_id == "1.1.6"


def test_quotas_are_per_kind_participant_and_repetition_and_money_does_not_enlarge_them(ledger):
    ledger.send(ledger.permitted(quotas=quota(1, 0)))
    ledger.authorize(9000, participants=[ledger.rival])
    assert reason(ledger.permit(ledger.open(quotas=quota(1, 0)), "more")) == "QUOTA_EXHAUSTED"
    assert ledger.permit(ledger.open(quotas=quota(1, 0)), "more", kind="image") is None
    for lane in ({"repetition": 2}, {"agent_id": ledger.rival}):
        assert said(ledger.claim(ledger.permitted(quotas=quota(1, 0), **lane))) == "granted"
