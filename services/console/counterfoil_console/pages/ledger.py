"""The ledger: what needs a person, balances, submissions, and guard jobs."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from counterfoil.api.ledger import resolve
from counterfoil.api.ledger.finding_words import explanation
from counterfoil.errors import NotFound
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.lookup_pb2 import AGREEMENT_DIFFERENT, AGREEMENT_SAME
from counterfoil.v1.names import value_of
from counterfoil.v1.purchase_pb2 import (
    FREEZE_CAUSE_UNKNOWN_OUTCOME,
    SUBMISSION_STATE_UNKNOWN,
    SubmissionState,
)
from counterfoil_console.access import Reader
from counterfoil_console.rendering import page
from counterfoil_console.state import TheConsole

router = APIRouter()

_ROWS = 50
_AT_A_GLANCE = 10
_IN_A_GALLERY = 24
_State = Literal["", "PREPARED", "SENDING", "ACKED", "SUCCEEDED", "FAILED", "UNKNOWN", "NOT_SENT"]


def _newest(
    connection: Connection, wanted: pb.Filter, size: int, token: str = ""
) -> pb.ListSubmissionsResponse:
    leaf = pb.Page(size=size, token=token, newest_first=True)
    return connection.ledger.ListSubmissions(pb.ListSubmissionsRequest(filter=wanted, page=leaf))


def _balances(connection: Connection, kind: str, size: int, token: str = "") -> pb.GetBalancesResponse:
    leaf = pb.Page(size=size, token=token, newest_first=True)
    return connection.ledger.GetBalances(pb.GetBalancesRequest(kind=kind, page=leaf))


@router.get("/ledger")
def overview(request: Request, console: TheConsole, _: Reader, after: str = "") -> Response:
    connection = console.connection
    freezes = resolve.open_freezes(connection)
    return page(
        request,
        "ledger.html",
        unknown=_newest(connection, pb.Filter(states=[SUBMISSION_STATE_UNKNOWN]), _AT_A_GLANCE),
        freezes=list(reversed(freezes[-_ROWS:])),
        more_freezes=max(len(freezes) - _ROWS, 0),
        by_unknown=FREEZE_CAUSE_UNKNOWN_OUTCOME,
        suites=_balances(connection, "suite", _AT_A_GLANCE, after),
        latest=_newest(connection, pb.Filter(), _AT_A_GLANCE).submissions,
    )


@router.get("/ledger/submissions")
def submissions(
    request: Request,
    console: TheConsole,
    _: Reader,
    state: _State = "",
    run: str = "",
    holding: bool = False,
    after: str = "",
) -> Response:
    wanted = pb.Filter(
        run_id=run.strip(), states=[value_of(SubmissionState, state)] if state else [], holding=holding
    )
    return page(request, "submissions.html", found=_newest(console.connection, wanted, _ROWS, after))


@router.get("/ledger/submissions/{submission_id}")
def submission_page(request: Request, console: TheConsole, visitor: Reader, submission_id: str) -> Response:
    connection = console.connection
    story = resolve.story(connection, submission_id)
    submission, finding = story.submission, visitor.session.finding
    decided = any(entry.decision_id for entry in story.history)
    wanted = pb.ListDecisionsRequest(kinds=["resolve", "unfreeze"])
    trace_id = submission.traceparent.split("-")[1] if submission.traceparent else ""
    in_doubt = submission.state == SUBMISSION_STATE_UNKNOWN
    return page(
        request,
        "submission.html",
        submission=submission,
        history=story.history,
        decisions={each.id: each for each in connection.ledger.ListDecisions(wanted).decisions}
        if decided
        else {},
        freezes=[each for each in story.freezes if not each.HasField("closed_at")],
        by_unknown=FREEZE_CAUSE_UNKNOWN_OUTCOME,
        in_doubt=in_doubt,
        has_task=in_doubt and console.lookups.route(submission).task is not None,
        finding=finding if finding and finding.before.id == submission.id and in_doubt else None,
        explanation=explanation,
        agreements={AGREEMENT_SAME: "same", AGREEMENT_DIFFERENT: "different"},
        trace_id=trace_id,
        trace_link=console.settings.trace_link(trace_id),
    )


@router.get("/ledger/jobs")
def jobs(request: Request, console: TheConsole, _: Reader, after: str = "") -> Response:
    return page(request, "jobs.html", found=_balances(console.connection, "job", _ROWS, after))


@router.get("/ledger/jobs/{name:path}")
def job(request: Request, console: TheConsole, _: Reader, name: str, after: str = "") -> Response:
    balance = ledger.balance_of(console.connection, f"job:{name}")
    if balance is None:
        raise NotFound(f"There is no guard job {name!r}.")
    found = _newest(console.connection, pb.Filter(run_id=name), _IN_A_GALLERY, after)
    return page(request, "job.html", name=name, balance=balance, found=found)
