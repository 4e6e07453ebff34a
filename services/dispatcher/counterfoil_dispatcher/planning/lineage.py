"""What a run's parents did, read from the tables, the ledger and the review service."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial

from counterfoil.errors import Conflict
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.decisions import WITHDRAW
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_PLANNED, RUN_STATUS_SEALED, Run
from counterfoil.v1.judge_pb2 import VERDICT_NOT_STARTED, VERDICT_PASS, ListJudgmentsRequest
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.review_pb2 import Review
from counterfoil.v1.run_pb2 import Trial
from counterfoil.v1.run_terms import COMPARABLE_BASELINE, OPEN, PARTIAL_KINDS, REPAIR_DELTA, REVIEW_PENDING
from counterfoil_dispatcher import store
from counterfoil_dispatcher.peers import Peers, lane_filter
from counterfoil_dispatcher.planning.sources import read_frozen_run
from counterfoil_dispatcher.rules.frozen_run import FrozenRun

# A participant and a repetition.
LaneKey = tuple[str, int]

_JUDGMENTS_PER_CALL = 1000


@dataclass(frozen=True)
class PastLane:
    """One lane of a sealed run. Its submissions and reviews are as they stand now."""

    frozen: FrozenRun
    # By case.
    trials: Mapping[str, Trial]
    # The cases that passed, those that an early stop spared, and open ones that wait only for a review.
    passed: Set[str]
    # By permit, oldest first.
    submissions: Mapping[str, Sequence[Submission]]
    # By id.
    reviews: Mapping[str, Review]

    @property
    def run_id(self) -> str:
        return self.frozen.manifest.run_id


@dataclass(frozen=True)
class Lineage:
    parent: FrozenRun
    # Each lane as it went in the parent, then in what that repaired, and so on.
    lanes: Mapping[LaneKey, Sequence[PastLane]]
    withdrawn: frozenset[str]

    @cached_property
    def case_ids(self) -> set[str]:
        return {case_id for history in self.lanes.values() for past in history for case_id in past.trials}

    def of(self, agent_ids: Sequence[str]) -> Iterator[tuple[LaneKey, Sequence[PastLane]]]:
        """No ids: of all who have not been withdrawn."""
        for key, past in sorted(self.lanes.items()):
            if key[0] in agent_ids or not (agent_ids or key[0] in self.withdrawn):
                yield key, past


async def _sealed_run(peers: Peers, run_id: str) -> Run:
    run = await peers.database.read(lambda connection: store.get_run(connection, run_id))
    if run.status == RUN_STATUS_PLANNED:
        raise Conflict(f"Run {run.run_id} is a dry run, so there is nothing to run again.")
    if run.status != RUN_STATUS_SEALED:
        raise Conflict(f"Run {run.run_id} has not finished. Go on with: counterfoil resume {run.run_id}")
    return run


async def _past_lanes(peers: Peers, frozen: FrozenRun) -> dict[LaneKey, PastLane]:
    run_id, found, passes = frozen.manifest.run_id, {}, await _passed_cases(peers, frozen)
    for lease in await peers.database.read(lambda connection: store.lanes_of(connection, run_id)):
        lane = lease.lane
        workflows = await peers.database.read(partial(store.workflows_of, lane=lane))
        submissions: dict[str, list[Submission]] = {}
        for each in await peers.submissions(lane_filter(lane)):
            submissions.setdefault(each.permit_id, []).append(each)
        found[lane.agent_id, lane.repetition] = PastLane(
            frozen,
            {trial.case_id: trial for workflow in workflows.values() for trial in workflow.trials},
            passes[lane.agent_id, lane.repetition],
            submissions,
            {review.id: review for review in await peers.reviews(lane)},
        )
    return found


async def _passed_cases(peers: Peers, frozen: FrozenRun) -> dict[LaneKey, set[str]]:
    """By the latest judgments, which a review after the seal or a `rejudge` may have changed."""
    found: dict[LaneKey, set[str]] = defaultdict(set)
    case_ids = list(frozen.cases)
    step = max(_JUDGMENTS_PER_CALL * len(frozen.cases) // len(frozen.manifest.trials), 1)
    for start in range(0, len(case_ids), step):
        request = ListJudgmentsRequest(run_id=frozen.manifest.run_id, case_ids=case_ids[start : start + step])
        for each in (await peers.judge.ListJudgments(request)).judgments:
            # A step that passed alone, on a golden input, leaves its chain still to be run.
            passed = each.verdict == VERDICT_PASS and not each.isolated_step
            not_needed = each.verdict == VERDICT_NOT_STARTED
            awaits_review = frozen.registry.is_open and each.primary_failure_code == REVIEW_PENDING
            if passed or not_needed or awaits_review:
                found[each.agent_id, each.repetition].add(each.case_id)
    return found


async def read_lineage(peers: Peers, parent_run_id: str, kind: str) -> Lineage:
    """A comparable baseline goes back to a whole run, so that no result has chosen its cases or agents."""
    passed_through = PARTIAL_KINDS if kind == COMPARABLE_BASELINE else (REPAIR_DELTA,)
    runs = [await _sealed_run(peers, parent_run_id)]
    while runs[-1].kind in passed_through:
        runs.append(await _sealed_run(peers, runs[-1].parent_run_id))
    if kind in PARTIAL_KINDS and runs[0].HasField("pruned_at") and runs[0].evaluation_profile != OPEN:
        raise Conflict(
            f"Run {runs[0].run_id} was pruned, so later cases cannot be given its outputs.\n"
            f"Start afresh with: counterfoil run {runs[0].suite_id}"
        )
    chain = [await asyncio.to_thread(read_frozen_run, peers.artifacts, run) for run in runs]
    lanes: dict[LaneKey, list[PastLane]] = {}
    withdrawn: set[str] = set()
    for frozen in chain:
        for key, past in (await _past_lanes(peers, frozen)).items():
            lanes.setdefault(key, []).append(past)
        request = ledger_pb2.ListDecisionsRequest(kinds=[WITHDRAW], run_id=frozen.manifest.run_id)
        withdrawn |= {
            each.withdrawal.agent_id for each in (await peers.ledger.ListDecisions(request)).decisions
        }
    return Lineage(chain[0], lanes, frozenset(withdrawn))
