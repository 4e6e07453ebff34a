"""Each operation of one batch sees what those before it did."""

from counterfoil.v1 import purchase_pb2
from tests.support.ledger import said


def together(ledger, *operations):
    return [said(each) for each in ledger.call("Transact", operations=operations).results]


def receipt(granted, outcome):
    return {"receipt": {"submission_id": granted.id, "outcome": outcome, "from_sender": True}}


def test_holds_and_releases_count_against_the_cap_at_once(ledger):
    job = ledger.job(total=200)
    first = ledger.do(claim=ledger.claim_of(job, "first")).granted
    a, b, c, d = ({"claim": ledger.claim_of(job, prompt)} for prompt in "abcd")

    assert together(ledger, a, b, receipt(first, purchase_pb2.OUTCOME_NOT_SENT), c, d) == [
        "granted",
        "OVER_TOTAL_CAP",
        "recorded",
        "granted",
        "OVER_TOTAL_CAP",
    ]
    assert ledger.money() == (0, 200)


def test_a_freeze_and_the_end_of_a_command_stop_the_very_next_claim(ledger):
    job = ledger.job(freeze_channel=True)
    first = ledger.do(claim=ledger.claim_of(job, "first")).granted
    a, b, c = ({"claim": ledger.claim_of(job, prompt)} for prompt in "abc")
    ended = {"binding_ended": {"binding_id": job.binding_id}}

    assert together(ledger, a, receipt(first, purchase_pb2.OUTCOME_UNKNOWN), b, ended, c)[::2] == [
        "granted",
        "CHANNEL_FROZEN",
        "SESSION_ENDED",
    ]


def test_a_request_that_has_just_become_unknown_is_not_bought_by_the_next_claim(ledger):
    first, job = ledger.send(ledger.permitted(), "cat"), ledger.job()
    dog, cat = ({"claim": ledger.claim_of(job, prompt)} for prompt in ("dog", "cat"))

    assert together(ledger, dog, receipt(first, purchase_pb2.OUTCOME_UNKNOWN), cat) == [
        "granted",
        "recorded",
        "REPEATS_UNKNOWN",
    ]
