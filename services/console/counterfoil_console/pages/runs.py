"""The list of runs, one run's grid, and its reports."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from counterfoil.artifacts.trees import Folder, place_inside
from counterfoil.errors import NotFound
from counterfoil.reports import layout
from counterfoil.reports.notes import frozen_notes
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, Run
from counterfoil_console.access import Viewer
from counterfoil_console.files import untrusted_file
from counterfoil_console.pages.paging import PageNumber, numbered_page
from counterfoil_console.rendering import page
from counterfoil_console.state import Console, TheConsole
from counterfoil_console.trial_progress import trial_progress

router = APIRouter()

_RUNS_PER_PAGE = 30
_CELLS_PER_PAGE = 120
_MAX_ROWS = 40
_MAX_UNKNOWNS = 5
# Up to this many trials, the grid shows what each has made.
_SMALL_RUN = 24
_REPORT = re.compile(r"(judgments/[0-9]+/)?report\.html")


def latest_judgment(console: Console, run: Run) -> tuple[Folder, int]:
    """The run's folder, and the judgment's number."""
    folder = Folder(console.queries.run_folder(run))
    return folder, max(layout.later_judgment_numbers(folder), default=layout.FIRST_JUDGMENT)


@router.get("/runs")
def runs(request: Request, console: TheConsole, _: Viewer, after: str = "") -> Response:
    found = console.queries.runs(_RUNS_PER_PAGE, after)
    return page(request, "runs.html", runs=found.runs, next_token=found.next_token)


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    console: TheConsole,
    _: Viewer,
    run_id: str,
    number: PageNumber = 1,
    case: str = "",
    unpassed: bool = False,
) -> Response:
    queries, sought = console.queries, case.strip().casefold()
    run = queries.run(run_id)
    index, totals = (
        console.run_index(run.manifest_digest),
        queries.run_totals(run, with_unpassed_cases=unpassed),
    )
    rows = [row for row in index.rows if sought in row[0].casefold()]
    if unpassed:
        rows = [row for row in rows if row[0] in totals.unpassed_case_ids]
    numbered = numbered_page(rows, number, max(min(_CELLS_PER_PAGE // len(index.planned_for), _MAX_ROWS), 1))
    keys = [key for row in numbered.entries for key in index.rows[row].values()]
    return page(
        request,
        "run.html",
        run=run,
        index=index,
        notes=frozen_notes(index.manifest),
        numbered=numbered,
        cells=trial_progress(queries, index, keys),
        with_media=len(index.keys) <= _SMALL_RUN,
        sealed=run.status == RUN_STATUS_SEALED,
        tally=totals.tally,
        tallies=totals.tallies,
        spent=totals.spent,
        withdrawn=totals.withdrawals,
        reviews_waiting=queries.waiting_reviews(1, run_id=run.run_id).total,
        unknown=queries.submissions(_MAX_UNKNOWNS, run_id=run.run_id, state="UNKNOWN", newest_first=False),
    )


@router.get("/runs/{run_id}/report")
def latest_report(console: TheConsole, _: Viewer, run_id: str) -> Response:
    run = console.queries.run(run_id)
    _folder, number = latest_judgment(console, run)
    return RedirectResponse(
        f"/runs/{run.run_id}/folder/{layout.judgment_file(number, layout.REPORTS['html'])}", 303
    )


@router.get("/runs/{run_id}/folder/{path:path}")
def folder_file(console: TheConsole, _: Viewer, run_id: str, path: str) -> Response:
    place = place_inside(console.queries.run_folder(console.queries.run(run_id)), path)
    if not place.is_file():
        raise NotFound(f"The run's folder has no file {path}.")
    if not _REPORT.fullmatch(path):
        return untrusted_file(place, place.name)
    # The report's own policy narrows this to its one stylesheet.
    policy = "default-src 'self'; script-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return FileResponse(place, headers={"Content-Security-Policy": policy}, media_type="text/html")


@router.get("/files/{digest}/{name}")
def stored_file(console: TheConsole, _: Viewer, digest: str, name: str) -> Response:
    return untrusted_file(console.files.path_of(digest), name)
