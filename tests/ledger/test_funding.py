"""Waiting for holds to settle, and limits on answers that the caps cannot cover."""

import pytest

from counterfoil.v1.purchase_pb2 import RefusalReason
from tests.ledger.desk import call_model, end_call, model_claim, reason, said, unique


def purchase(desk, session, waited, exact=False, **request):
    claim = desk.claim_of(session, unique("prompt"), **request)
    claim.waited_seconds, claim.exact_hold = waited, exact
    return desk.do(claim=claim)


def unlimited(desk, session, waited=0):
    """A micro a token: 100 of input, and up to 100,000 of output."""
    output = {"longest": 100_000, "highest_limit": 100_000, "input_tokens": 100, "input_micros": 100}
    claim = model_claim(desk, session, tokens=100_100, micros=100_100)
    return desk.do(model_claim=claim | {"output": output, "waited_seconds": waited})


def session_under(desk, cap, amount):
    desk.authorize(
        amount if cap == "TOTAL_CAP" else 10**7, per_agent_micros=amount if cap == "AGENT_CAP" else 10**7
    )
    tokens = {"id": "budget", "limit": amount if cap == "TOKEN_BUDGET" else 10**7}
    return desk.open(allowance={"micros": amount if cap == "ALLOWANCE" else 10**7}, token_budget=tokens)


every_cap = pytest.mark.parametrize("cap", ["TOTAL_CAP", "AGENT_CAP", "ALLOWANCE", "TOKEN_BUDGET"])


@every_cap
def test_a_call_waits_for_those_in_flight_for_a_bounded_time_and_only_if_it_could_fit(desk, cap):
    session = session_under(desk, cap, 1000)

    def call(waited, amount=600):
        claim = model_claim(desk, session, tokens=amount, micros=amount)
        return desk.do(model_claim=claim | {"waited_seconds": waited})

    first = call(0)
    assert [said(call(waited)) for waited in (0, 299, 300)] == ["short_of_funds"] * 2 + [f"OVER_{cap}"]
    assert said(call(0, 1001)) == f"OVER_{cap}"
    assert len(desk.call("ListRefusals", filter={"session_id": session.id}).refusals) == 2
    end_call(desk, first, charge_micros=10, usage={"input_tokens": 5, "output_tokens": 5})
    end_call(desk, call(1), detail="dropped")
    assert said(call(0)) == f"OVER_{cap}"


@pytest.mark.parametrize(("exact", "longest"), [(True, 5), (False, 100)])
def test_a_purchase_waits_for_another_as_long_as_that_is_likely_to_help(desk, exact, longest):
    job = desk.job(total=150)
    first = purchase(desk, job, 0, exact).granted
    assert [said(purchase(desk, job, waited)) for waited in (longest - 1, longest)] == [
        "short_of_funds",
        "OVER_TOTAL_CAP",
    ]
    desk.receipt(first, "unknown")
    assert said(purchase(desk, job, 0)) == "OVER_TOTAL_CAP"


def test_nobody_waits_for_the_call_of_a_dead_sender(desk):
    job = desk.job(total=150)
    desk.do(model_claim=model_claim(desk, job) | {"sender_id": desk.sender})
    assert said(purchase(desk, job, 0)) == "short_of_funds"
    desk.do(sender_ended={"sender_id": desk.sender})
    assert said(purchase(desk, job, 0)) == "OVER_TOTAL_CAP"


@every_cap
def test_an_answer_that_a_cap_cannot_cover_gets_half_of_what_is_left(desk, cap):
    call = unlimited(desk, session_under(desk, cap, 10_100)).model_call
    assert (call.imposed_output_limit, call.held_micros, call.held_tokens) == (5000, 5100, 5100)
    assert RefusalReason.Name(call.limited_by) == f"REFUSAL_REASON_OVER_{cap}"


def test_the_cap_on_one_call_is_used_whole(desk):
    desk.authorize(10**7, per_call_micros=1100)
    assert unlimited(desk, desk.open()).model_call.imposed_output_limit == 1000


def test_calls_in_flight_lower_a_limit_only_after_a_wait(desk):
    session = session_under(desk, "TOTAL_CAP", 130_100)
    assert not unlimited(desk, session).model_call.HasField("imposed_output_limit")
    assert said(unlimited(desk, session)) == "short_of_funds"
    assert unlimited(desk, session, waited=10).model_call.imposed_output_limit == 14_950
    assert said(unlimited(desk, session, waited=10)) == "short_of_funds"
    assert unlimited(desk, session, waited=300).model_call.imposed_output_limit == 7425


def test_a_call_is_refused_when_not_even_a_short_answer_fits(desk):
    session = session_under(desk, "ALLOWANCE", 1000)
    end_call(desk, call_model(desk, session, micros=900), charge_micros=900)
    refused = unlimited(desk, session).refused
    assert (reason(refused), refused.missing_micros) == ("OVER_ALLOWANCE", 64)
