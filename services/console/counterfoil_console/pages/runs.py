"""The list of runs, and one run's gallery."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from counterfoil.api.saved_files import output_files
from counterfoil.artifacts.trees import Folder
from counterfoil.paired_stats.ratings import mean_ratings
from counterfoil.reports import layout
from counterfoil.reports.breakdown import TrialVerdict, pass_rates_by
from counterfoil.reports.comparison import gate_lines
from counterfoil.reports.early_stop import describe_stop
from counterfoil.reports.folder import group_by, read_early_stop
from counterfoil.reports.gate import DEFAULT_POLICY
from counterfoil.reports.measurements import chain_verdict
from counterfoil.reports.notes import frozen_notes
from counterfoil.suites.sample_sheet import MAX_GROUPS
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.comparison_pb2 import Gate, MeanRating, TrialResult
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, Run
from counterfoil.v1.judge_pb2 import VERDICT_UNSPECIFIED, TrialRatings
from counterfoil_console.access import Viewer
from counterfoil_console.gallery import GalleryQuery, files_in_cell, matching_rows
from counterfoil_console.pages.paging import PageToken, numbered_page
from counterfoil_console.rendering import page
from counterfoil_console.run_index import RunIndex
from counterfoil_console.state import Console, TheConsole
from counterfoil_console.trial_progress import TrialProgress, trial_progress

router = APIRouter()

_RUNS_PER_PAGE = 30
_CELLS_PER_PAGE = 100
_MAX_ROWS = 25
_MAX_UNKNOWNS = 5


@router.get("/runs")
def runs(request: Request, console: TheConsole, _: Viewer, after: PageToken) -> Response:
    found = console.queries.runs(_RUNS_PER_PAGE, after, unplanned=True)
    return page(request, "runs.html", runs=found.runs, next_token=found.next_token)


def _gate(console: Console, run: Run) -> Gate | None:
    folder, number = console.latest_judgment(run)
    path = layout.judgment_file(number, layout.GATE)
    return layout.read_record(folder, path, Gate) if folder.exists(path) else None


def _bought_so_far(console: Console, cells: Iterable[TrialProgress]) -> dict[str, list[ArtifactRef]]:
    """By trial. Its own record learns of an output only when its turn ends."""
    found: dict[str, list[ArtifactRef]] = defaultdict(list)
    for progress in (each for each in cells if each.is_unfinished):
        for submission in console.queries.submissions_of_session(progress.record.session_id):
            if submission.case_id == progress.key.case_id:
                found[progress.key.trial_id] += output_files(submission)
    return found


def _chain_verdicts(console: Console, index: RunIndex, verdicts: Mapping[str, int]) -> list[TrialVerdict]:
    """As reports count them, where a step that passed on a golden input is no pass."""
    if index.manifest.spec.golden:
        cells = trial_progress(console.queries, index, list(index.keys.values())).values()
        verdicts = {each.key.trial_id: chain_verdict(each.judgment) for each in cells if each.judgment}
    return [
        TrialVerdict(key.agent_id, key.case_id, verdicts.get(key.trial_id, VERDICT_UNSPECIFIED))
        for key in index.keys.values()
    ]


def _mean_ratings(
    index: RunIndex, ratings: Mapping[str, TrialRatings], counted: set[str]
) -> dict[str, list[MeanRating]]:
    """By agent, over the trials that are judged so far."""
    trials: dict[str, list[TrialResult]] = {agent_id: [] for agent_id in index.planned_for}
    for key in index.keys.values():
        if key.trial_id in ratings and key.case_id in counted:
            trials[key.agent_id].append(
                TrialResult(case_id=key.case_id, ratings=ratings[key.trial_id].ratings)
            )
    may_stop = index.manifest.spec.HasField("until_decided")
    return {agent_id: mean_ratings(own, optional_stopping=may_stop) for agent_id, own in trials.items()}


@router.get("/runs/{run_id}")
def run_page(
    request: Request, console: TheConsole, _: Viewer, run_id: str, query: Annotated[GalleryQuery, Query()]
) -> Response:
    queries = console.queries
    run = queries.run(run_id)
    if not run.manifest_digest:
        return page(request, "unplanned_run.html", run=run)
    if run.pause_reason:
        queries.refresh_figures(run)
    index, totals = console.run_index(run.manifest_digest), queries.run_totals(run)
    spec, sealed = index.manifest.spec, run.status == RUN_STATUS_SEALED
    sheet = console.sample_sheet(spec.suite_digest, spec.suite_id)
    rows = matching_rows(index, sheet, totals.verdicts, query)
    numbered = numbered_page(
        rows, query.page, max(min(_CELLS_PER_PAGE // len(index.planned_for), _MAX_ROWS), 1)
    )
    cells = trial_progress(
        queries, index, [key for row in numbered.entries for key in index.rows[row].values()]
    )
    bought = _bought_so_far(console, cells.values())
    trials = _chain_verdicts(console, index, totals.verdicts)
    may_have_stopped, case_ids = sealed and spec.HasField("until_decided"), list(index.workflow_of)
    stop = read_early_stop(Folder(queries.run_folder(run)), len(case_ids)) if may_have_stopped else None
    if stop:
        counted = set(case_ids[: stop.cases])
        trials = [trial for trial in trials if trial.case_id in counted]
    has_gate = spec.gate_policy not in ("", DEFAULT_POLICY)
    gate = _gate(console, run) if sealed and has_gate else None
    return page(
        request,
        "run.html",
        run=run,
        index=index,
        sheet=sheet,
        wanted=query,
        notes=frozen_notes(index.manifest, console.latest_rejudgment(run.run_id) if sealed else None),
        matches=len(rows),
        numbered=numbered,
        cells=cells,
        files={trial_id: files_in_cell(each.record, bought[trial_id]) for trial_id, each in cells.items()},
        sealed=sealed,
        tally=totals.tally,
        rates={each.agent_id: each for each in pass_rates_by({}, trials)},
        groups=group_by(pass_rates_by(sheet.column(query.column), trials), attrgetter("value"))
        if query.column
        else {},
        max_groups=MAX_GROUPS,
        means=_mean_ratings(index, totals.ratings, {trial.case_id for trial in trials}),
        spent=totals.spent,
        withdrawn=totals.withdrawals,
        stopped=describe_stop(stop, len(case_ids), spec) if stop else None,
        has_gate=has_gate,
        gate=gate,
        gate_lines=gate_lines(gate) if gate else [],
        reviews_waiting=queries.waiting_reviews(1, run_id=run.run_id).total,
        unknown=queries.submissions(_MAX_UNKNOWNS, run_id=run.run_id, state="UNKNOWN", newest_first=False),
    )
