"""Lists runs with the counts of their latest judgments."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from counterfoil.rpc.connection import Connection
from counterfoil.v1 import judge_pb2
from counterfoil.v1.dispatcher_pb2 import Run, Tally


def tally_of(counts: Iterable[judge_pb2.VerdictCount]) -> Tally:
    trials = Counter[int]()
    for count in counts:
        trials[count.verdict] += count.trials
    return Tally(
        passed=trials[judge_pb2.VERDICT_PASS],
        failed=trials[judge_pb2.VERDICT_FAIL],
        invalid=trials[judge_pb2.VERDICT_INVALID],
    )


def refresh_tallies(connection: Connection, runs: Sequence[Run]) -> None:
    """The dispatcher has the verdicts that a run was sealed with, and the judge the latest."""
    wanted = judge_pb2.CountVerdictsRequest(run_ids=[run.run_id for run in runs])
    counts = defaultdict(list)
    for count in connection.judge.CountVerdicts(wanted).counts:
        counts[count.run_id].append(count)
    for run in runs:
        planned = run.tally.planned
        run.tally.CopyFrom(tally_of(counts[run.run_id]))
        run.tally.planned = planned
