"""One trial, with all that happened in it on one timeline."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from fastapi import APIRouter, Request, Response
from google.protobuf.timestamp_pb2 import Timestamp

from counterfoil.clock import moment_of, stamp
from counterfoil.reports.folder import JudgedTrial
from counterfoil.reports.render.html import files_of
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.reviews import each_review
from counterfoil.v1.dispatcher_pb2 import GetProgressRequest
from counterfoil.v1.judge_pb2 import Judgment
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.review_pb2 import ListReviewsRequest
from counterfoil_console.access import Reader
from counterfoil_console.conversation import conversation_of
from counterfoil_console.files import FileCache
from counterfoil_console.pages.paging import PageNumber, leaf_of
from counterfoil_console.pages.runs import find_run
from counterfoil_console.progress import Standing, standings
from counterfoil_console.rendering import page
from counterfoil_console.state import TheConsole

router = APIRouter()

_MOMENTS_A_PAGE = 300


@dataclass(frozen=True)
class Moment:
    at: Timestamp
    # Names the macro that shows it.
    kind: str
    subject: object


def _gather(connection: Connection, run_id: str, standing: Standing) -> JudgedTrial:
    slot = standing.slot
    its_own = Filter(run_id=run_id, agent_id=slot.agent_id, repetition=slot.repetition, case_id=slot.case_id)
    of_trial = GetProgressRequest(
        run_id=run_id,
        agent_id=slot.agent_id,
        repetition=slot.repetition,
        workflow_id=standing.workflow.workflow_id,
        case_id=slot.case_id,
    )
    events = connection.dispatcher.GetProgress(of_trial).events if standing.workflow.workflow_id else ()
    # Assertions cite a file by its place in the run's folder.
    for ref in files_of(standing.record):
        ref.relative_path = f"trials/{slot.agent_id}/{slot.repetition}/{slot.case_id}/{ref.relative_path}"
    asked = ListReviewsRequest(
        run_id=run_id, agent_id=slot.agent_id, repetition=slot.repetition, case_id=slot.case_id
    )
    return JudgedTrial(
        judgment=standing.judgment or Judgment(),
        record=standing.record,
        submissions=list(ledger.submissions(connection, its_own)),
        refusals=list(ledger.refusals(connection, its_own)),
        model_calls=list(ledger.model_calls(connection, its_own)),
        reviews=list(each_review(connection, asked)),
        visits=[],
        events=list(events),
        shadow=None,
    )


def _moments(files: FileCache, trial: JudgedTrial) -> Iterator[Moment]:
    for number, turn in enumerate(trial.record.turns, 1):
        yield Moment(turn.started_at, "turn", (number, turn))
        conversation, began = conversation_of(files, turn), moment_of(turn.started_at)
        for line in conversation.lines:
            at = turn.ended_at if line.seconds is None else stamp(began + timedelta(seconds=line.seconds))
            yield Moment(at, "line", line)
        if not conversation.whole:
            yield Moment(turn.ended_at, "cut", turn)
    yield from (Moment(each.created_at, "purchase", each) for each in trial.submissions)
    yield from (Moment(each.created_at, "refusal", each) for each in trial.refusals)
    yield from (Moment(each.requested_at, "review", each) for each in trial.reviews)
    told = {each.message for each in trial.refusals}
    yield from (
        Moment(each.at, "event", each) for each in trial.events if each.notable and each.text not in told
    )


@router.get("/runs/{run_id}/trials/{trial_id}")
def trial_page(
    request: Request, console: TheConsole, _: Reader, run_id: str, trial_id: str, number: PageNumber = 1
) -> Response:
    run = find_run(console, run_id)
    plan = console.plan(run.manifest_digest)
    slot = plan.slot(trial_id)
    standing = standings(console.connection, plan, [slot])[trial_id]
    trial = _gather(console.connection, run.run_id, standing)
    moments = sorted(_moments(console.files, trial), key=lambda moment: moment.at.ToNanoseconds())
    return page(
        request,
        "trial_page.html",
        run=run,
        standing=standing,
        trial=trial,
        others=plan.rows[slot.case_id, slot.repetition].values(),
        currency=plan.manifest.spec.currency,
        repeated=plan.manifest.spec.repetitions > 1,
        leaf=leaf_of(moments, number, _MOMENTS_A_PAGE),
    )
