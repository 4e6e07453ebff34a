"""Two participants' trials, paired by case and repetition, and what they show."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from counterfoil.v1 import comparison_pb2
from counterfoil.v1.judge_pb2 import VERDICT_FAIL, VERDICT_INVALID, VERDICT_PASS
from counterfoil_judge.comparison import intervals

MISSING_DATA = (
    "An invalid trial stays in the denominator as not passed, "
    "and a conclusion must hold however it would have come out."
)

# The baseline's trial, then the candidate's.
Pair = tuple[comparison_pb2.TrialResult, comparison_pb2.TrialResult]


def _passed(trial: comparison_pb2.TrialResult) -> bool:
    return trial.verdict == VERDICT_PASS


def _might_pass(trial: comparison_pb2.TrialResult) -> bool:
    return trial.verdict != VERDICT_FAIL


def _observed_difference(pairs: Sequence[Pair]) -> float:
    return fmean(_passed(new) - _passed(old) for old, new in pairs)


def _worst_difference(pairs: Sequence[Pair]) -> float:
    return fmean(_passed(new) - _might_pass(old) for old, new in pairs)


def _best_difference(pairs: Sequence[Pair]) -> float:
    return fmean(_might_pass(new) - _passed(old) for old, new in pairs)


def _by_case(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    cases = defaultdict(list)
    for old, new in pairs:
        cases[new.case_id].append((old, new))
    return cases


def _conclude(contrast: comparison_pb2.Contrast, cases: Sequence[Sequence[Pair]], seed: int) -> None:
    if len(cases) < intervals.MIN_CASES:
        contrast.caveats.append(
            f"The interval needs at least {intervals.MIN_CASES} cases to hold, and has {len(cases)}. "
            "More repetitions do not make up for that."
        )
        return
    worst, best = [_worst_difference(case) for case in cases], [_best_difference(case) for case in cases]
    low, high = intervals.confidence_interval(worst, seed)[0], intervals.confidence_interval(best, seed)[1]
    contrast.bounds.CopyFrom(comparison_pb2.Interval(low=low, high=high))
    if contrast.invalid:
        contrast.caveats.append("The bounds allow for any outcome of the invalid trials.")
    if intervals.is_degenerate(worst) or intervals.is_degenerate(best):
        contrast.caveats.append(
            f"Fewer than {intervals.MIN_VARIED_CASES} cases differ from the rest, which makes a bootstrap "
            "too sure. The bounds are distribution-free ones."
        )
    if low > 0 or high < 0:
        contrast.conclusion = "better" if low > 0 else "worse"


def _contrast(part: str, pairs: Sequence[Pair], seed: int) -> comparison_pb2.Contrast:
    by_case = _by_case(pairs)
    cases = list(by_case.values())
    differences = [_observed_difference(case) for case in cases]
    contrast = comparison_pb2.Contrast(
        part=part,
        cases=len(cases),
        pairs=len(pairs),
        baseline_rate=fmean(fmean(_passed(old) for old, _ in case) for case in cases),
        candidate_rate=fmean(fmean(_passed(new) for _, new in case) for case in cases),
        difference=fmean(differences),
        invalid=sum(trial.verdict == VERDICT_INVALID for pair in pairs for trial in pair),
        conclusion="inconclusive",
        case_ids=[] if part == "all" else by_case,
    )
    if unequal := sum(old.lifted != new.lifted for old, new in pairs):
        contrast.caveats.append(
            f"In {unequal} of {len(pairs)} pairs only one side had its token limit lifted."
        )
        return contrast
    low, high = intervals.bootstrap(differences, seed)
    contrast.interval.CopyFrom(comparison_pb2.Interval(low=low, high=high))
    _conclude(contrast, cases, seed)
    return contrast


def _parts(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[Pair]]]:
    rules: dict[str, Callable[[comparison_pb2.TrialResult, comparison_pb2.TrialResult], bool]] = {}
    if any(trial.withdrawn for pair in pairs for trial in pair):
        rules["before_withdrawal"] = lambda old, new: not (old.withdrawn or new.withdrawn)
    if any(trial.lifted for pair in pairs for trial in pair):
        rules["before_lift"] = lambda old, new: not (old.lifted or new.lifted)
        rules["after_lift"] = lambda old, new: old.lifted and new.lifted
        rules["unequal_limits"] = lambda old, new: old.lifted != new.lifted
    for part, belongs in rules.items():
        if members := [pair for pair in pairs if belongs(*pair)]:
            yield part, members


def _change(pairs: Sequence[Pair]) -> str:
    worst, best = _worst_difference(pairs), _best_difference(pairs)
    if worst > 0 or best < 0:
        return "improved" if worst > 0 else "regressed"
    return "mixed" if worst == best else "unclear"


def _changed(pairs: Sequence[Pair]) -> Iterator[comparison_pb2.ChangedCase]:
    for case_id, case in _by_case(pairs).items():
        baseline, candidate = [old.verdict for old, _ in case], [new.verdict for _, new in case]
        if baseline != candidate:
            yield comparison_pb2.ChangedCase(
                case_id=case_id, baseline=baseline, candidate=candidate, change=_change(case)
            )


def pair_up(
    baseline: Sequence[comparison_pb2.TrialResult], candidate: Sequence[comparison_pb2.TrialResult], seed: int
) -> comparison_pb2.Pairing:
    """Both have the same cases and repetitions."""
    earlier = {(trial.case_id, trial.repetition): trial for trial in baseline}
    in_order = sorted(candidate, key=lambda trial: trial.repetition)
    pairs = [(earlier[trial.case_id, trial.repetition], trial) for trial in in_order]
    return comparison_pb2.Pairing(
        baseline_agent_id=baseline[0].agent_id,
        candidate_agent_id=candidate[0].agent_id,
        overall=_contrast("all", pairs, seed),
        parts=[_contrast(part, members, seed) for part, members in _parts(pairs)],
        changed=_changed(pairs),
    )
