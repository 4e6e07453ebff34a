"""Waiting for holds to settle, and limits on answers that the caps cannot cover."""

import pytest

from counterfoil.v1.purchase_pb2 import RefusalReason
from tests.support.ledger import call_model, end_call, model_claim, reason, said, unique


def purchase(ledger, session, waited, exact=False, **request):
    claim = ledger.claim_of(session, unique("prompt"), **request)
    claim.waited_seconds, claim.exact_hold = waited, exact
    return ledger.do(claim=claim)


def unlimited(ledger, session, waited=0):
    """A micro a token: 100 of input, and up to 100,000 of output."""
    output = {"longest": 100_000, "highest_limit": 100_000, "input_tokens": 100, "input_micros": 100}
    claim = model_claim(ledger, session, tokens=100_100, micros=100_100)
    return ledger.do(model_claim=claim | {"output": output, "waited_seconds": waited})


def session_under(ledger, cap, amount):
    ledger.authorize(
        amount if cap == "TOTAL_CAP" else 10**7, per_agent_micros=amount if cap == "AGENT_CAP" else 10**7
    )
    tokens = {"id": "budget", "limit": amount if cap == "TOKEN_BUDGET" else 10**7}
    return ledger.open(allowance={"micros": amount if cap == "ALLOWANCE" else 10**7}, token_budget=tokens)


every_cap = pytest.mark.parametrize("cap", ["TOTAL_CAP", "AGENT_CAP", "ALLOWANCE", "TOKEN_BUDGET"])


@every_cap
def test_a_call_waits_for_those_in_flight_for_a_bounded_time_and_only_if_it_could_fit(ledger, cap):
    session = session_under(ledger, cap, 1000)

    def call(waited, amount=600):
        claim = model_claim(ledger, session, tokens=amount, micros=amount)
        return ledger.do(model_claim=claim | {"waited_seconds": waited})

    first = call(0)
    assert [said(call(waited)) for waited in (0, 299, 300)] == ["short_of_funds"] * 2 + [f"OVER_{cap}"]
    assert said(call(0, 1001)) == f"OVER_{cap}"
    assert len(ledger.call("ListRefusals", filter={"session_id": session.id}).refusals) == 2
    end_call(ledger, first, charge_micros=10, usage={"input_tokens": 5, "output_tokens": 5})
    end_call(ledger, call(1), detail="dropped")
    assert said(call(0)) == f"OVER_{cap}"


@pytest.mark.parametrize(("exact", "longest"), [(True, 5), (False, 100)])
def test_a_purchase_waits_for_another_as_long_as_that_is_likely_to_help(ledger, exact, longest):
    job = ledger.job(total=150)
    first = purchase(ledger, job, 0, exact).granted
    assert [said(purchase(ledger, job, waited)) for waited in (longest - 1, longest)] == [
        "short_of_funds",
        "OVER_TOTAL_CAP",
    ]
    ledger.receipt(first, "unknown")
    assert said(purchase(ledger, job, 0)) == "OVER_TOTAL_CAP"


def test_nobody_waits_for_the_call_of_a_dead_sender(ledger):
    job = ledger.job(total=150)
    ledger.do(model_claim=model_claim(ledger, job) | {"sender_id": ledger.sender})
    assert said(purchase(ledger, job, 0)) == "short_of_funds"
    ledger.do(sender_ended={"sender_id": ledger.sender})
    assert said(purchase(ledger, job, 0)) == "OVER_TOTAL_CAP"


@every_cap
def test_an_answer_that_a_cap_cannot_cover_gets_half_of_what_is_left(ledger, cap):
    call = unlimited(ledger, session_under(ledger, cap, 10_100)).model_call
    assert (call.imposed_output_limit, call.held_micros, call.held_tokens) == (5000, 5100, 5100)
    assert RefusalReason.Name(call.limited_by) == f"REFUSAL_REASON_OVER_{cap}"


def test_the_cap_on_one_call_is_used_whole(ledger):
    ledger.authorize(10**7, per_call_micros=1100)
    assert unlimited(ledger, ledger.open()).model_call.imposed_output_limit == 1000


def test_calls_in_flight_lower_a_limit_only_after_a_wait(ledger):
    session = session_under(ledger, "TOTAL_CAP", 130_100)
    assert not unlimited(ledger, session).model_call.HasField("imposed_output_limit")
    assert said(unlimited(ledger, session)) == "short_of_funds"
    assert unlimited(ledger, session, waited=10).model_call.imposed_output_limit == 14_950
    assert said(unlimited(ledger, session, waited=10)) == "short_of_funds"
    assert unlimited(ledger, session, waited=300).model_call.imposed_output_limit == 7425


def test_a_call_is_refused_when_not_even_a_short_answer_fits(ledger):
    session = session_under(ledger, "ALLOWANCE", 1000)
    end_call(ledger, call_model(ledger, session, micros=900), charge_micros=900)
    refused = unlimited(ledger, session).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_ALLOWANCE", 64)
