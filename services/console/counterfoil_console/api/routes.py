"""The admin API's routes."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Response

from counterfoil.api.tallies import bring_up_to_date
from counterfoil.errors import InputError
from counterfoil.reports import formatting, layout, views
from counterfoil.reports.folder import RunFolder, read_run
from counterfoil.reports.views import ListedRun, Overview, listed_run
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, ListRunsRequest, Run
from counterfoil.v1.judge_pb2 import ListCaseHistoryRequest
from counterfoil.v1.names import word_of
from counterfoil.v1.run_pb2 import Phase
from counterfoil_console.access import ApiOperator, ApiReader
from counterfoil_console.api import shapes, starting
from counterfoil_console.files import inert
from counterfoil_console.pages.runs import find_run, latest_judgment
from counterfoil_console.progress import Standing, standings
from counterfoil_console.state import Console, TheConsole

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": shapes.Problem, "description": "Refused. Nothing was changed."},
    503: {"model": shapes.Problem, "description": "A service did not answer. Trying again may work."},
}
router = APIRouter(
    prefix="/api/admin", responses=_PROBLEMS, generate_unique_id_function=lambda route: route.name
)

Limit = Annotated[int, Query(ge=1, le=500, description="The size of a page.")]
PageToken = Annotated[str, Query(description="The `next_page_token` of the page before.")]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=200,
        description="A repeat with the same key starts no second run.",
    ),
]


@lru_cache(4)
def _read(path: Path, number: int, gated: bool) -> tuple[RunFolder, Overview]:
    """A judgment's records never change, but its gate comes after them."""
    run = read_run(path, number)
    return run, views.overview(run)


def _latest(console: Console, run: Run) -> tuple[RunFolder, Overview]:
    folder, number = latest_judgment(console, run)
    return _read(folder.root, number, folder.exists(layout.judgment_file(number, layout.GATE)))


def _case_run(standing: Standing) -> shapes.CaseRun:
    judgment = standing.judgment
    return shapes.CaseRun(
        **standing.slot._asdict(),
        phase=word_of(Phase, standing.record.phase),
        verdict=formatting.verdict_word(judgment) if judgment else None,
        score=judgment.score if judgment else None,
    )


@router.get("/eval-runs")
def list_runs(
    console: TheConsole, _: ApiReader, limit: Limit = 50, page_token: PageToken = ""
) -> shapes.RunList:
    """Runs, newest first, with the counts of their latest judgments."""
    found = console.connection.dispatcher.ListRuns(ListRunsRequest(limit=limit, page_token=page_token))
    bring_up_to_date(console.connection, found.runs)
    return shapes.RunList(runs=list(map(listed_run, found.runs)), next_page_token=found.next_token or None)


@router.get("/eval-runs/{run_id}")
def get_run(
    console: TheConsole, _: ApiReader, run_id: str, limit: Limit = 200, page_token: PageToken = ""
) -> shapes.RunDetail:
    """A run with its cases, judgments, token usage and reports. The paging is of its cases."""
    if page_token and not (page_token.isascii() and page_token.isdigit() and len(page_token) < 10):
        raise InputError("The page token is not one that this run gave out.")
    run, start = find_run(console, run_id), int(page_token or 0)
    plan = console.plan(run.manifest_digest)
    slots = [slot for row in plan.rows.values() for slot in row.values()]
    cases = standings(console.connection, plan, slots[start : start + limit])
    bring_up_to_date(console.connection, [run])
    folder, overview = _latest(console, run) if run.status == RUN_STATUS_SEALED else (None, None)
    judged = {trial.judgment.trial_id: trial for trial in folder.trials} if folder else {}
    reports = [
        shapes.Report(format=form, file=name, url=f"{router.prefix}/eval-runs/{run.run_id}/reports/{form}")
        for form, name in layout.REPORTS.items()
    ]
    return shapes.RunDetail(
        **dict(listed_run(run)),
        promotion_eligible=overview.promotion_eligible if overview else None,
        summary=overview,
        token_usage=overview.tokens if overview else None,
        cases=list(map(_case_run, cases.values())),
        judgments=[views.trial_view(judged[trial_id]) for trial_id in cases if judged],
        reports=reports if folder else [],
        next_page_token=str(start + limit) if start + limit < len(slots) else None,
    )


@router.get("/eval-runs/{run_id}/reports/{form}", response_class=Response)
def get_report(
    console: TheConsole,
    _: ApiReader,
    run_id: str,
    form: Literal["text", "detail", "json", "junit", "markdown", "html"],
) -> Response:
    """One report of a sealed run's latest judgment."""
    folder, number = latest_judgment(console, find_run(console, run_id))
    name = layout.REPORTS[form]
    response = inert(folder.root / layout.judgment_file(number, name), name)
    response.headers["Cache-Control"] = "no-store"
    return response


@router.get("/eval-cases/{case_id:path}/history")
def get_case_history(
    console: TheConsole,
    _: ApiReader,
    case_id: str,
    agent_id: str = "",
    limit: Limit = 50,
    page_token: PageToken = "",
) -> shapes.CaseHistory:
    """A case's trials over all runs."""
    wanted = ListCaseHistoryRequest(case_id=case_id, agent_id=agent_id, limit=limit, page_token=page_token)
    found = console.connection.judge.ListCaseHistory(wanted)
    history = [
        shapes.PastJudgment(
            **dict(views.judgment_view(each)),
            run_id=each.run_id,
            execution_mode=each.execution_mode,
            evaluation_profile=each.evaluation_profile,
            case_digest=each.case_digest,
            scorer_digest=each.scorer.digest,
        )
        for each in found.judgments
    ]
    return shapes.CaseHistory(case_id=case_id, history=history, next_page_token=found.next_token or None)


def _accepted(response: Response, run: Run) -> ListedRun:
    response.headers["Location"] = f"{router.prefix}/eval-runs/{run.run_id}"
    return listed_run(run)


@router.post("/eval-runs", status_code=202)
def start_run(
    console: TheConsole, visitor: ApiOperator, response: Response, order: shapes.NewRun, key: Key = None
) -> ListedRun:
    """Starts a run, under an authorization that a person has given. It answers once that is planned."""
    return _accepted(response, starting.new_run(console, visitor.name, order, key))


@router.post("/eval-runs/{run_id}/rerun-failed", status_code=202)
def rerun_failed(
    console: TheConsole,
    visitor: ApiOperator,
    response: Response,
    run_id: str,
    order: shapes.Order | None = None,
    key: Key = None,
) -> ListedRun:
    """Starts a new run of the trials that did not pass."""
    parent = find_run(console, run_id)
    return _accepted(response, starting.rerun(console, visitor.name, parent, order or shapes.Order(), key))
