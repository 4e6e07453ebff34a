"""The list of runs, one run's grid, and its reports."""

import re
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from counterfoil.api.tallies import bring_up_to_date, tally_of
from counterfoil.artifacts.trees import Folder, place_inside
from counterfoil.errors import NotFound
from counterfoil.reports import layout
from counterfoil.reports.folder import group_by
from counterfoil.reports.notes import frozen_notes
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, GetRunRequest, ListRunsRequest, Run
from counterfoil.v1.judge_pb2 import CountVerdictsRequest
from counterfoil.v1.ledger_pb2 import (
    Filter,
    GetTotalsRequest,
    ListDecisionsRequest,
    ListSubmissionsRequest,
    Page,
    Total,
)
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_UNKNOWN
from counterfoil.v1.review_pb2 import ListReviewsRequest
from counterfoil.worker.follow import export_run
from counterfoil_console.access import Reader
from counterfoil_console.files import inert
from counterfoil_console.pages.paging import PageNumber, leaf_of
from counterfoil_console.progress import standings
from counterfoil_console.rendering import page
from counterfoil_console.state import Console, TheConsole

router = APIRouter()

_RUNS_A_PAGE = 30
_CELLS_A_PAGE = 120
_MOST_ROWS = 40
_MOST_UNKNOWNS = 5
# Up to this many trials, the grid shows what each has made.
_SMALL_RUN = 24
_REPORT = re.compile(r"(judgments/[0-9]+/)?report\.html")


def find_run(console: Console, run_id: str) -> Run:
    return console.connection.dispatcher.GetRun(GetRunRequest(run_id=run_id)).run


def folder_of(console: Console, run: Run) -> Path:
    return export_run(console.connection, run)


def latest_judgment(console: Console, run: Run) -> tuple[Folder, int]:
    """The run's folder, and the judgment's number."""
    folder = Folder(folder_of(console, run))
    return folder, max(layout.later_judgment_numbers(folder), default=layout.FIRST_JUDGMENT)


@router.get("/runs")
def runs(request: Request, console: TheConsole, _: Reader, after: str = "") -> Response:
    found = console.connection.dispatcher.ListRuns(ListRunsRequest(limit=_RUNS_A_PAGE, page_token=after))
    bring_up_to_date(console.connection, found.runs)
    return page(request, "runs.html", runs=found.runs, next_token=found.next_token)


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    console: TheConsole,
    _: Reader,
    run_id: str,
    number: PageNumber = 1,
    case: str = "",
    unpassed: bool = False,
) -> Response:
    connection, run = console.connection, find_run(console, run_id)
    run_id = run.run_id
    summing = connection.ledger.GetTotals.future(GetTotalsRequest(run_id=run_id))
    verdicts = connection.judge.CountVerdicts(
        CountVerdictsRequest(run_ids=[run_id], with_unpassed_cases=unpassed)
    )
    plan, troubled, sought = (
        console.plan(run.manifest_digest),
        set(verdicts.unpassed_case_ids),
        case.strip().casefold(),
    )
    rows = [row for row in plan.rows if sought in row[0].casefold() and (row[0] in troubled or not unpassed)]
    leaf = leaf_of(rows, number, max(min(_CELLS_A_PAGE // len(plan.planned_for), _MOST_ROWS), 1))
    cells = standings(connection, plan, [slot for row in leaf.entries for slot in plan.rows[row].values()])
    for_people = ListReviewsRequest(
        run_id=run_id, only_needing_person=True, with_total=True, page=Page(size=1)
    )
    unknown = ListSubmissionsRequest(
        filter=Filter(run_id=run_id, states=[SUBMISSION_STATE_UNKNOWN]), page=Page(size=_MOST_UNKNOWNS)
    )
    left = connection.ledger.ListDecisions(ListDecisionsRequest(kinds=["withdraw"], run_id=run_id)).decisions
    counts, totals = group_by(verdicts.counts, lambda count: count.agent_id), summing.result().totals
    return page(
        request,
        "run.html",
        run=run,
        plan=plan,
        notes=frozen_notes(plan.manifest),
        leaf=leaf,
        cells=cells,
        with_media=len(plan.slots) <= _SMALL_RUN,
        sealed=run.status == RUN_STATUS_SEALED,
        tally=tally_of(verdicts.counts),
        tallies={agent_id: tally_of(counts[agent_id]) for agent_id in plan.planned_for},
        spent={agent_id: Total() for agent_id in plan.planned_for} | {each.agent_id: each for each in totals},
        withdrawn={each.withdrawal.agent_id: each for each in left},
        reviews_waiting=connection.review.ListReviews(for_people).total,
        unknown=connection.ledger.ListSubmissions(unknown),
    )


@router.get("/runs/{run_id}/report")
def latest_report(console: TheConsole, _: Reader, run_id: str) -> Response:
    run = find_run(console, run_id)
    _folder, number = latest_judgment(console, run)
    return RedirectResponse(
        f"/runs/{run.run_id}/folder/{layout.judgment_file(number, layout.REPORTS['html'])}", 303
    )


@router.get("/runs/{run_id}/folder/{path:path}")
def folder_file(console: TheConsole, _: Reader, run_id: str, path: str) -> Response:
    place = place_inside(folder_of(console, find_run(console, run_id)), path)
    if not place.is_file():
        raise NotFound(f"The run's folder has no file {path}.")
    if not _REPORT.fullmatch(path):
        return inert(place, place.name)
    # The report's own policy narrows this to its one stylesheet.
    policy = "default-src 'self'; script-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return FileResponse(place, headers={"Content-Security-Policy": policy}, media_type="text/html")


@router.get("/files/{digest}/{name}")
def stored_file(console: TheConsole, _: Reader, digest: str, name: str) -> Response:
    return inert(console.files.place_of(digest), name)
