"""Authorizations, and the money and tokens that purchases and model calls take from them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from counterfoil.errors import Conflict, InputError
from counterfoil.v1 import ledger_pb2 as pb
from tests.ledger.conftest import PATIENT
from tests.ledger.desk import Desk, call_model, decision, end_call, model_claim, reason, said, unique
from tests.support.services import ServiceProcess


def test_nothing_is_bought_without_an_authorization_that_names_the_agent(desk):
    for session in (desk.open(authorization_id=""), desk.open(agent_id=desk.rival)):
        assert reason(desk.permit(session)) == said(call_model(desk, session)) == "NO_AUTHORIZATION"
    refused = desk.claim(desk.open(kind=pb.SESSION_KIND_REVIEWER, authorization_id="")).refused
    assert reason(refused) == "NO_AUTHORIZATION"
    assert "counterfoil authorize SUITE --total" in refused.message


def test_a_cap_counts_charges_holds_and_model_calls_of_every_run(desk):
    desk.buy(desk.permitted(), "a")
    desk.send(desk.permitted(run_id=unique("run")), "b", hold_micros=300)
    session = desk.permitted(run_id=unique("run"))
    call_model(desk, session, micros=200)
    refused = desk.claim(session, hold_micros=401).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_TOTAL_CAP", 1)
    assert f"counterfoil authorize {desk.subject.removeprefix('suite:')} --total 0.001001" in refused.message
    desk.send(session, hold_micros=400)
    assert said(call_model(desk, session, micros=1)) == "OVER_TOTAL_CAP"
    assert desk.money() == (100, 900)


def test_participants_get_equal_shares_unless_told_otherwise(desk):
    assert [a.cap_micros for a in desk.authorize(participants=[desk.rival]).agents] == [500, 500]
    session = desk.permitted()
    refused = desk.claim(session, hold_micros=600).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_AGENT_CAP", 100)
    assert refused.message.endswith("--total 0.0012")
    desk.authorize(per_agent_micros=600)
    desk.send(session, hold_micros=600)
    assert said(desk.claim(desk.permitted(agent_id=desk.rival), hold_micros=401)) == "OVER_TOTAL_CAP"


def test_one_call_has_its_own_cap(desk):
    desk.authorize(per_call_micros=99)
    session = desk.permitted()
    assert said(desk.claim(session)) == said(call_model(desk, session)) == "OVER_CALL_CAP"
    assert said(desk.claim(session, hold_micros=99)) == "granted"


def test_amounts_have_sixty_four_bits(desk):
    desk.authorize(10**15)
    desk.receipt(desk.send(desk.permitted(), hold_micros=10**14), "completed", charge_micros=10**13)
    assert desk.money() == (10**13, 0)


def test_authorizing_again_amends_and_is_a_decision(desk):
    desk.buy(desk.permitted())
    first = desk.authorization
    terms = {"subject": desk.subject, "participants": [desk.rival], "currency": "USD", "total_micros": 50}
    request = {"decision": decision(), "authorization": terms}
    balance = desk.call("Authorize", **request).balance
    assert desk.call("Authorize", **request).balance == balance
    assert (balance.authorization.id, balance.total.cap_micros, balance.total.charged_micros) == (
        first,
        50,
        100,
    )
    assert list(balance.authorization.participants) == [desk.agent, desk.rival]
    decided = [each for each in desk.call("ListDecisions").decisions if each.subject_id == first]
    assert [(each.kind, each.decided_by) for each in decided] == [("authorize", "owner")] * 2
    with pytest.raises(Conflict, match="says something else"):
        desk.call("Authorize", **request | {"authorization": terms | {"total_micros": 9000}})
    with pytest.raises(Conflict, match="USD"):
        desk.authorize(currency="EUR")
    with pytest.raises(InputError, match="decided_by"):
        desk.call("Authorize", decision=decision(decided_by=""), authorization=terms)


def test_fifty_concurrent_claims_against_a_budget_for_ten_admit_ten(ledger, tmp_path):
    with ExitStack() as stack:
        desks = [Desk(ledger)]
        if ledger.settings.database.startswith("postgresql"):
            replica = ServiceProcess("ledger", tmp_path, env=PATIENT, database=ledger.settings.database)
            desks.append(Desk(stack.enter_context(replica)))
        desks[0].authorize(1000)
        claims = [desks[0].claim_of(desks[0].permitted(str(n)), n) for n in range(50)]
        with ThreadPoolExecutor(50) as pool:
            answers = list(pool.map(lambda n: said(desks[n % len(desks)].do(claim=claims[n])), range(50)))
    assert sorted(answers) == ["OVER_TOTAL_CAP"] * 40 + ["granted"] * 10
    assert desks[0].money() == (0, 1000)


def test_a_model_call_holds_tokens_and_money_until_its_usage_arrives(desk):
    budget = {"id": "workflow", "limit": 1000}
    session, sharing = desk.open(token_budget=budget), desk.open(token_budget=budget)
    claim = model_claim(desk, session, tokens=700)
    first = desk.do(model_claim=claim)
    assert desk.do(model_claim=claim) == first
    assert said(call_model(desk, sharing, tokens=301)) == "OVER_TOKEN_BUDGET"
    assert (
        said(call_model(desk, desk.open(token_budget=budget, run_id=unique("run")), tokens=301))
        == "model_call"
    )
    usage = {
        "usage": {"input_tokens": 150, "output_tokens": 50},
        "charge_micros": 170,
        "resolved_model": "chat-2",
    }
    assert end_call(desk, first, **usage) == end_call(desk, first, **usage)
    assert (desk.money(), desk.freezes()) == ((170, 100), [])
    assert said(call_model(desk, sharing, tokens=801)) == "OVER_TOKEN_BUDGET"
    assert said(call_model(desk, sharing, tokens=800)) == "model_call"
    (listed,) = desk.call("ListModelCalls", filter={"session_id": session.id}).model_calls
    assert (listed.booked_to, listed.resolved_model, listed.held_tokens) == ("participant", "chat-2", 0)


@pytest.mark.parametrize(("status", "held"), [(429, 0), (400, 0), (500, 100), (200, 100), (None, 100)])
def test_a_model_call_without_usage_is_free_only_after_a_client_error(desk, status, held):
    session = desk.open(token_budget={"id": "workflow", "limit": 400})
    ended = end_call(desk, call_model(desk, session), http_status=status)
    assert (ended.ended, ended.HasField("charge_micros"), desk.money()) == (True, not held, (0, held))
    assert said(call_model(desk, session)) == ("OVER_TOKEN_BUDGET" if held else "model_call")
    assert not desk.freezes()


def test_a_decision_settles_a_model_call_once_it_can_no_longer_be_answered(desk):
    session = desk.open()
    call = call_model(desk, session).model_call
    evidence = desk.process.store.put(b"the provider's bill")
    asked = {"model_call_id": call.id, "resolution": pb.RESOLUTION_CHARGED, "charge_micros": 7}
    with pytest.raises(Conflict, match="may still be answered"):
        desk.call("Resolve", decision=decision(evidence_digest=evidence), **asked)
    desk.close(session)
    decided = decision(evidence_digest=evidence)
    for _ in range(2):
        assert desk.call("Resolve", decision=decided, **asked).model_call.charge_micros == 7
    with pytest.raises(Conflict, match="already confirmed"):
        desk.call("Resolve", decision=decision(evidence_digest=evidence), **asked)
    assert desk.money() == (7, 0)
    desk.call(
        "Resolve",
        decision=decision(evidence_digest=evidence),
        **asked | {"charge_micros": 5},
        corrects_micros=7,
    )
    assert desk.money() == (5, 0)


def test_no_item_begins_from_ninety_percent_of_the_tokens(desk):
    session = desk.open(token_budget={"id": "workflow", "limit": 1000})
    call_model(desk, session, tokens=899)
    assert desk.permit(session) is None
    desk.buy(session)
    call_model(desk, session, tokens=1)
    assert reason(desk.permit(session, "next")) == "OVER_TOKEN_BUDGET"
    assert desk.permit(session) is None
    assert not desk.call("ListRefusals", filter={"run_id": desk.run}).refusals
