"""Two runs or participants side by side, and one case over all runs."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from counterfoil.errors import NotFound
from counterfoil.reports import comparison
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, ListRunsRequest, Run
from counterfoil.v1.judge_pb2 import ListCaseHistoryRequest
from counterfoil.worker.comparing import compare_runs, whole_run
from counterfoil_console.access import Reader
from counterfoil_console.pages.paging import PageNumber, leaf_of
from counterfoil_console.pages.runs import find_run, folder_of
from counterfoil_console.plans import Plan
from counterfoil_console.progress import standings
from counterfoil_console.rendering import fragment, page
from counterfoil_console.state import Console, TheConsole

router = APIRouter()

_RUNS_OFFERED = 50
_PAIRS_A_PAGE = 10
_TRIALS_A_PAGE = 50


@dataclass(frozen=True)
class Side:
    run: Run
    plan: Plan
    agent_id: str

    @property
    def key(self) -> str:
        return f"{self.run.run_id}/{self.agent_id}"


def _side(console: Console, key: str, beside: Side | None = None) -> Side:
    """`key` is RUN or RUN/PARTICIPANT. Unnamed, it is the other's namesake, or in one run its neighbour."""
    run_id, _, agent_id = key.partition("/")
    run = find_run(console, run_id)
    if agent_id and agent_id not in run.agent_ids:
        raise NotFound(f"Run {run.run_id} has no participant {agent_id!r}.")
    if not agent_id and beside:
        same_run = beside.run.run_id == run.run_id
        agent_id = next((each for each in run.agent_ids if (each == beside.agent_id) != same_run), "")
    return Side(run, console.plan(run.manifest_digest), agent_id or run.agent_ids[0])


def _sides(console: Console, a: str, b: str) -> tuple[Side, Side]:
    first = _side(console, a)
    return first, _side(console, b or first.run.run_id, first)


@router.get("/compare")
def compare(
    request: Request, console: TheConsole, _: Reader, a: str = "", b: str = "", number: PageNumber = 1
) -> Response:
    recent = console.connection.dispatcher.ListRuns(ListRunsRequest(limit=_RUNS_OFFERED)).runs
    offered = {run.run_id: run for run in recent if run.status == RUN_STATUS_SEALED}
    if not a:
        return page(request, "compare.html", offered=offered.values(), sides=())
    sides = _sides(console, a, b)
    rows = dict.fromkeys(
        row for side in sides for row, slots in side.plan.rows.items() if side.agent_id in slots
    )
    leaf = leaf_of(list(rows), number, _PAIRS_A_PAGE)
    columns = []
    for side in sides:
        slots = [slot for row in leaf.entries if (slot := side.plan.rows.get(row, {}).get(side.agent_id))]
        found = standings(console.connection, side.plan, slots).values()
        columns.append({(each.slot.case_id, each.slot.repetition): each for each in found})
    offered |= {side.run.run_id: side.run for side in sides}
    return page(request, "compare.html", offered=offered.values(), sides=sides, leaf=leaf, columns=columns)


@router.get("/compare/statistics")
def statistics(request: Request, console: TheConsole, _: Reader, a: str, b: str) -> Response:
    """Fetched apart from its page, since it rereads every byte of both runs."""
    old, new = _sides(console, a, b)
    baseline = None if old.run.run_id == new.run.run_id else whole_run(folder_of(console, old.run))
    candidate, chosen = whole_run(folder_of(console, new.run)), (old.agent_id, new.agent_id)
    found = compare_runs(console.connection, baseline, candidate, renamed_agents=dict([chosen]))
    pairings = [
        each for each in found.pairings if (each.baseline_agent_id, each.candidate_agent_id) == chosen
    ]
    del found.pairings[:], found.unpaired_agent_ids[:]
    found.pairings.extend(pairings)
    wanted = [(side.run.run_id, side.agent_id) for side in (old, new)]
    results = [each for key in wanted for each in found.standings if (each.run_id, each.agent_id) == key]
    return fragment(request, "statistics.html", comparison=found, standings=results, contrasts=comparison)


@router.get("/cases/{case_id:path}")
def case_history(
    request: Request, console: TheConsole, _: Reader, case_id: str, agent: str = "", after: str = ""
) -> Response:
    wanted = ListCaseHistoryRequest(case_id=case_id, agent_id=agent, limit=_TRIALS_A_PAGE, page_token=after)
    return page(request, "case.html", case_id=case_id, found=console.connection.judge.ListCaseHistory(wanted))
