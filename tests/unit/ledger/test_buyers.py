"""Callers other than an agent or a guard job: the host, reviewers and probes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.v1 import ledger_pb2, purchase_pb2
from tests.support.ledger import call_model, end_call, reason, said, state, unique

HOSTED = {"execution_mode": "host_controlled_repair", "evaluation_profile": "live_diagnostic"}


def host_claim(ledger, session, number, prompt="cat", **host):
    claim = ledger.claim_of(session, prompt, stored_digest="sha256:sent")
    claim.host.CopyFrom(purchase_pb2.HostSubmission(try_number=number, **host))
    return ledger.do(claim=claim)


def test_in_host_mode_only_the_host_buys_and_in_no_other_mode_does_it(ledger):
    for session in (
        ledger.open(**HOSTED),
        ledger.permitted(**HOSTED),
        ledger.open(asks_first=True, **HOSTED),
    ):
        assert said(ledger.claim(session)) == "HOST_MODE"
    for session in (ledger.permitted(), ledger.open(kind=ledger_pb2.SESSION_KIND_REVIEWER, **HOSTED)):
        assert said(host_claim(ledger, session, 1)) == "HOST_MODE"
    assert said(host_claim(ledger, ledger.open(**HOSTED), 1)) == "NO_PERMIT"
    assert said(host_claim(ledger, ledger.permitted(**HOSTED), 0)) == "error"
    assert ledger.money() == (0, 0)
    assert said(call_model(ledger, ledger.open(**HOSTED))) == "model_call"


def test_the_hosts_purchase_says_who_planned_it_who_sent_it_and_what_was_changed(ledger):
    session = ledger.open(**HOSTED)
    ledger.permit(session, plan_sha256="sha256:plan")
    sent = host_claim(ledger, session, 1, filled_in=["seconds: 5"], assistance=["size: 1 -> 2"]).granted
    assert (sent.planned_by, sent.submitted_by) == (ledger.agent, "host")
    assert (sent.plan_sha256, sent.executed_request_sha256) == ("sha256:plan", "sha256:sent")
    assert (sent.filled_in, sent.assistance) == (["seconds: 5"], ["size: 1 -> 2"])
    history = ledger.call("GetSubmission", id=sent.id).history
    assert [state(entry) for entry in history] == ["PREPARED", "SENDING"]
    assert said(ledger.claim(session)) == "HOST_MODE"


@pytest.mark.parametrize("outcome", ["accepted", "task_failed", "not_sent", "unknown"])
def test_a_try_of_the_hosts_is_claimed_once_however_it_ended_and_is_no_duplicate(ledger, outcome):
    session = ledger.permitted(**HOSTED)
    first = ledger.receipt(host_claim(ledger, session, 2).granted, outcome)
    for number in (2, 1):
        assert host_claim(ledger, session, number).shared.submission.id == first.id
    following = {"accepted": "RETRY", "unknown": "REPEATS_UNKNOWN"}.get(outcome, "granted")
    assert said(host_claim(ledger, session, 3)) == following
    assert host_claim(ledger, session, 2).shared.submission.id == first.id
    assert (ledger.get(first).duplicates, ledger.get(first).excused_duplicates) == (0, 0)


@pytest.mark.parametrize(("mode", "answer"), [({}, "NO_PERMIT"), (HOSTED, "HOST_MODE")])
def test_a_probes_purchase_is_refused_and_kept_for_the_probe_alone(ledger, mode, answer):
    nobody = {"authorization_id": "", "run_id": "", "agent_id": ""}
    for fields in ({}, nobody):
        probe = ledger.open(kind=ledger_pb2.SESSION_KIND_PROBE, **fields | mode)
        ledger.claim(probe, params={"count": "2"})
        (refused,) = ledger.call("ListRefusals", filter={"session_id": probe.id}).refusals
        assert (reason(refused), dict(refused.request.params)) == (answer, {"count": "2"})
    assert not ledger.call("ListRefusals", filter={"run_id": ledger.run}).refusals
    assert ledger.money() == (0, 0)


@pytest.mark.parametrize(
    ("kind", "booked_to"),
    [(ledger_pb2.SESSION_KIND_REVIEWER, "review"), (ledger_pb2.SESSION_KIND_PROBE, "preparation")],
)
def test_a_reviewers_or_probes_model_call_is_booked_apart_with_or_without_a_share(ledger, kind, booked_to):
    for_lane = call_model(ledger, ledger.open(kind=kind), micros=100).model_call
    assert (for_lane.booked_to, for_lane.agent_id, for_lane.case_id) == (booked_to, ledger.agent, "U01")
    outside = ledger.open(kind=kind, agent_id=ledger.rival)
    refused = call_model(ledger, outside, micros=901).refused
    assert (reason(refused), refused.booked_to) == ("OVER_TOTAL_CAP", booked_to)
    call = call_model(ledger, outside, micros=900)
    ledger.authorize(participants=[ledger.rival])
    end_call(ledger, call, charge_micros=30)
    (balance,) = ledger.call("GetBalances", subject=ledger.subject).balances
    accounts = [(each.charged_micros, each.held_micros) for each in (balance.total, *balance.agents)]
    assert accounts == [(30, 100), (0, 100), (0, 0)]
    assert said(call_model(ledger, ledger.open(kind=kind, authorization_id=""))) == "NO_AUTHORIZATION"


def test_a_visit_keeps_its_service_path_and_status(ledger):
    visit = {"session_id": ledger.open().id, "host": "evidence:80", "method": "GET"}
    ledger.do(
        visit=visit | {"id": unique("visit"), "service": "evidence", "path": "/logs?n=1", "status": 404}
    )
    ledger.do(visit=visit | {"id": unique("visit")})
    served, other = ledger.call("ListVisits", filter={"run_id": ledger.run}).visits
    assert (served.service, served.path, served.status) == ("evidence", "/logs?n=1", 404)
    assert not other.HasField("status")


def test_a_wait_can_begin_before_there_is_a_submission(ledger):
    wanted = {"filter": {"run_id": ledger.run}, "at_least": 1}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ledger.call, "AwaitSubmissions", wait_seconds=20, **wanted)
        assert not ledger.call("AwaitSubmissions", **wanted).reached
        sent = ledger.send(ledger.permitted())
        assert not ledger.call("AwaitSubmissions", **wanted).reached
        ledger.receipt(sent, "accepted")
        assert waiting.result().reached
