"""Trials' verdicts as scores, paired by case and repetition."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from counterfoil.paired_stats.differences import Differences
from counterfoil.v1.comparison_pb2 import TrialResult
from counterfoil.v1.judge_pb2 import VERDICT_FAIL, VERDICT_PASS

# The baseline's trial, then the candidate's.
Pair = tuple[TrialResult, TrialResult]

_PASS_SCORES: dict[int, float] = {VERDICT_PASS: 1, VERDICT_FAIL: 0}


def pass_score(verdict: int) -> float | None:
    return _PASS_SCORES.get(verdict)


def paired(baseline: Iterable[TrialResult], candidate: Iterable[TrialResult]) -> list[Pair]:
    """Both have the same cases and repetitions."""
    earlier = {(trial.case_id, trial.repetition): trial for trial in baseline}
    in_order = sorted(candidate, key=lambda trial: trial.repetition)
    return [(earlier[trial.case_id, trial.repetition], trial) for trial in in_order]


def by_case(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    cases = defaultdict(list)
    for old, new in pairs:
        cases[new.case_id].append((old, new))
    return cases


def pass_differences(pairs: Sequence[Pair]) -> Differences:
    return Differences.of(
        [(pass_score(old.verdict), pass_score(new.verdict)) for old, new in case]
        for case in by_case(pairs).values()
    )
