"""Each operation of one batch sees what those before it did."""

from counterfoil.v1 import purchase_pb2 as purchase
from tests.ledger.desk import said


def together(desk, *operations):
    return [said(each) for each in desk.call("Transact", operations=operations).results]


def receipt(granted, outcome):
    return {"receipt": {"submission_id": granted.id, "outcome": outcome, "from_sender": True}}


def test_holds_and_releases_count_against_the_cap_at_once(desk):
    job = desk.job(total=200)
    first = desk.do(claim=desk.claim_of(job, "first")).granted
    a, b, c, d = ({"claim": desk.claim_of(job, prompt)} for prompt in "abcd")

    assert together(desk, a, b, receipt(first, purchase.OUTCOME_NOT_SENT), c, d) == [
        "granted",
        "OVER_TOTAL_CAP",
        "recorded",
        "granted",
        "OVER_TOTAL_CAP",
    ]
    assert desk.money() == (0, 200)


def test_a_freeze_and_the_end_of_a_command_stop_the_very_next_claim(desk):
    job = desk.job(freeze_channel=True)
    first = desk.do(claim=desk.claim_of(job, "first")).granted
    a, b, c = ({"claim": desk.claim_of(job, prompt)} for prompt in "abc")
    ended = {"binding_ended": {"binding_id": job.binding_id}}

    assert together(desk, a, receipt(first, purchase.OUTCOME_UNKNOWN), b, ended, c)[::2] == [
        "granted",
        "CHANNEL_FROZEN",
        "SESSION_ENDED",
    ]


def test_a_request_that_has_just_become_unknown_is_not_bought_by_the_next_claim(desk):
    first, job = desk.send(desk.permitted(), "cat"), desk.job()
    dog, cat = ({"claim": desk.claim_of(job, prompt)} for prompt in ("dog", "cat"))

    assert together(desk, dog, receipt(first, purchase.OUTCOME_UNKNOWN), cat) == [
        "granted",
        "recorded",
        "REPEATS_UNKNOWN",
    ]
