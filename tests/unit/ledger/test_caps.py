"""Authorizations, and the money and tokens that purchases and model calls take from them."""

import pytest

from counterfoil.errors import Conflict, InputError
from counterfoil.v1 import ledger_pb2
from tests.support.ledger import (
    call_model,
    decision,
    end_call,
    model_claim,
    reason,
    said,
    unique,
)


def test_nothing_is_bought_without_an_authorization_that_names_the_agent(ledger):
    for session in (ledger.open(authorization_id=""), ledger.open(agent_id=ledger.rival)):
        assert reason(ledger.permit(session)) == said(call_model(ledger, session)) == "NO_AUTHORIZATION"
    refused = ledger.claim(ledger.open(kind=ledger_pb2.SESSION_KIND_REVIEWER, authorization_id="")).refused
    assert reason(refused) == "NO_AUTHORIZATION"
    assert "counterfoil authorize SUITE --total" in refused.message


def test_a_cap_counts_charges_holds_and_model_calls_of_every_run(ledger):
    ledger.buy(ledger.permitted(), "a")
    ledger.send(ledger.permitted(run_id=unique("run")), "b", hold_micros=300)
    session = ledger.permitted(run_id=unique("run"))
    call_model(ledger, session, micros=200)
    refused = ledger.claim(session, hold_micros=401).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_TOTAL_CAP", 1)
    assert (
        f"counterfoil authorize {ledger.subject.removeprefix('suite:')} --total 0.001001" in refused.message
    )
    ledger.send(session, hold_micros=400)
    assert said(call_model(ledger, session, micros=1)) == "OVER_TOTAL_CAP"
    assert ledger.money() == (100, 900)


def test_participants_get_equal_shares_unless_told_otherwise(ledger):
    assert [a.cap_micros for a in ledger.authorize(participants=[ledger.rival]).agents] == [500, 500]
    session = ledger.permitted()
    refused = ledger.claim(session, hold_micros=600).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_AGENT_CAP", 100)
    assert refused.message.endswith("--total 0.0012")
    ledger.authorize(per_agent_micros=600)
    ledger.send(session, hold_micros=600)
    assert said(ledger.claim(ledger.permitted(agent_id=ledger.rival), hold_micros=401)) == "OVER_TOTAL_CAP"


def test_one_call_has_its_own_cap(ledger):
    ledger.authorize(per_call_micros=99)
    session = ledger.permitted()
    assert said(ledger.claim(session)) == said(call_model(ledger, session)) == "OVER_CALL_CAP"
    assert said(ledger.claim(session, hold_micros=99)) == "granted"


def test_amounts_have_sixty_four_bits(ledger):
    ledger.authorize(10**15)
    ledger.receipt(ledger.send(ledger.permitted(), hold_micros=10**14), "completed", charge_micros=10**13)
    assert ledger.money() == (10**13, 0)


def test_authorizing_again_amends_and_is_a_decision(ledger):
    ledger.buy(ledger.permitted())
    first = ledger.authorization
    terms = {"subject": ledger.subject, "participants": [ledger.rival], "currency": "USD", "total_micros": 50}
    request = {"decision": decision(), "authorization": terms}
    balance = ledger.call("Authorize", **request).balance
    assert ledger.call("Authorize", **request).balance == balance
    assert (balance.authorization.id, balance.total.cap_micros, balance.total.charged_micros) == (
        first,
        50,
        100,
    )
    assert list(balance.authorization.participants) == [ledger.agent, ledger.rival]
    decided = [each for each in ledger.call("ListDecisions").decisions if each.subject_id == first]
    assert [(each.kind, each.decided_by) for each in decided] == [("authorize", "owner")] * 2
    with pytest.raises(Conflict, match="says something else"):
        ledger.call("Authorize", **request | {"authorization": terms | {"total_micros": 9000}})
    with pytest.raises(Conflict, match="USD"):
        ledger.authorize(currency="EUR")
    with pytest.raises(InputError, match="decided_by"):
        ledger.call("Authorize", decision=decision(decided_by=""), authorization=terms)


def test_a_model_call_holds_tokens_and_money_until_its_usage_arrives(ledger):
    budget = {"id": "workflow", "limit": 1000}
    session, sharing = ledger.open(token_budget=budget), ledger.open(token_budget=budget)
    claim = model_claim(ledger, session, tokens=700)
    first = ledger.do(model_claim=claim)
    assert ledger.do(model_claim=claim) == first
    assert said(call_model(ledger, sharing, tokens=301)) == "OVER_TOKEN_BUDGET"
    assert (
        said(call_model(ledger, ledger.open(token_budget=budget, run_id=unique("run")), tokens=301))
        == "model_call"
    )
    usage = {
        "usage": {"input_tokens": 150, "output_tokens": 50},
        "charge_micros": 170,
        "resolved_model": "chat-2",
    }
    assert end_call(ledger, first, **usage) == end_call(ledger, first, **usage)
    assert (ledger.money(), ledger.freezes()) == ((170, 100), [])
    assert said(call_model(ledger, sharing, tokens=801)) == "OVER_TOKEN_BUDGET"
    assert said(call_model(ledger, sharing, tokens=800)) == "model_call"
    (listed,) = ledger.call("ListModelCalls", filter={"session_id": session.id}).model_calls
    assert (listed.booked_to, listed.resolved_model, listed.held_tokens) == ("participant", "chat-2", 0)


@pytest.mark.parametrize(("status", "held"), [(429, 0), (400, 0), (500, 100), (200, 100), (None, 100)])
def test_a_model_call_without_usage_is_free_only_after_a_client_error(ledger, status, held):
    session = ledger.open(token_budget={"id": "workflow", "limit": 400})
    ended = end_call(ledger, call_model(ledger, session), http_status=status)
    assert (ended.ended, ended.HasField("charge_micros"), ledger.money()) == (True, not held, (0, held))
    assert said(call_model(ledger, session)) == ("OVER_TOKEN_BUDGET" if held else "model_call")
    assert not ledger.freezes()


def test_a_decision_settles_a_model_call_once_it_can_no_longer_be_answered(ledger):
    session = ledger.open()
    call = call_model(ledger, session).model_call
    evidence = ledger.store.put(b"the provider's bill")
    asked = {"model_call_id": call.id, "resolution": ledger_pb2.RESOLUTION_CHARGED, "charge_micros": 7}
    with pytest.raises(Conflict, match="may still be answered"):
        ledger.call("Resolve", decision=decision(evidence_digest=evidence), **asked)
    ledger.close(session)
    decided = decision(evidence_digest=evidence)
    for _ in range(2):
        assert ledger.call("Resolve", decision=decided, **asked).model_call.charge_micros == 7
    with pytest.raises(Conflict, match="already confirmed"):
        ledger.call("Resolve", decision=decision(evidence_digest=evidence), **asked)
    assert ledger.money() == (7, 0)
    ledger.call(
        "Resolve",
        decision=decision(evidence_digest=evidence),
        **asked | {"charge_micros": 5},
        corrects_micros=7,
    )
    assert ledger.money() == (5, 0)


def test_no_item_begins_from_ninety_percent_of_the_tokens(ledger):
    session = ledger.open(token_budget={"id": "workflow", "limit": 1000})
    call_model(ledger, session, tokens=899)
    assert ledger.permit(session) is None
    ledger.buy(session)
    call_model(ledger, session, tokens=1)
    assert reason(ledger.permit(session, "next")) == "OVER_TOKEN_BUDGET"
    assert ledger.permit(session) is None
    assert not ledger.call("ListRefusals", filter={"run_id": ledger.run}).refusals
