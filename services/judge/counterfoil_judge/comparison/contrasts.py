"""Two participants' trials, paired by case and repetition, and what they show."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from counterfoil.paired_stats.differences import Differences, mean_of
from counterfoil.paired_stats.inference import BETTER, INCONCLUSIVE, WORSE, Inference, more_cases_until
from counterfoil.paired_stats.ratings import rating_contrasts
from counterfoil.paired_stats.trials import Pair, by_case, pass_differences
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.comparison_pb2 import TrialResult
from counterfoil.v1.judge_pb2 import VERDICT_INVALID, VERDICT_PASS

MISSING_DATA = (
    "An invalid trial stays in the denominator as not passed, "
    "and a conclusion must hold however it would have come out."
)
_USAGE_CONCLUSIONS = {BETTER: "higher", WORSE: "lower", INCONCLUSIVE: INCONCLUSIVE}


def _passed(trial: TrialResult) -> bool:
    return trial.verdict == VERDICT_PASS


def _cost(trial: TrialResult) -> int:
    return trial.charged_micros + trial.held_micros + trial.reused_micros


def _interval(inference: Inference, differences: Differences) -> comparison_pb2.Interval:
    low, high = inference.bounds(differences)
    return comparison_pb2.Interval(low=low, high=high)


def _more_cases(
    pairs: Sequence[Pair], is_settled: Callable[[Differences], bool]
) -> comparison_pb2.MoreCases | None:
    differences = pass_differences(pairs)
    if is_settled(differences) or (cases := more_cases_until(is_settled, differences)) is None:
        return None
    spent = sum(_cost(trial) for pair in pairs for trial in pair)
    return comparison_pb2.MoreCases(cases=cases, cost_micros=math.ceil(spent * cases / differences.cases))


def more_cases_for_margin(
    pairs: Sequence[Pair], inference: Inference, margin: float
) -> comparison_pb2.MoreCases | None:
    return _more_cases(pairs, lambda differences: inference.decides(differences, -margin))


def _contrast(part: str, pairs: Sequence[Pair], inference: Inference) -> comparison_pb2.Contrast:
    cases, differences = by_case(pairs), pass_differences(pairs)
    observed = Differences.of([(_passed(old), _passed(new)) for old, new in case] for case in cases.values())
    contrast = comparison_pb2.Contrast(
        part=part,
        cases=len(cases),
        pairs=len(pairs),
        baseline_rate=fmean(fmean(_passed(old) for old, _ in case) for case in cases.values()),
        candidate_rate=fmean(fmean(_passed(new) for _, new in case) for case in cases.values()),
        difference=fmean(fmean(_passed(new) - _passed(old) for old, new in case) for case in cases.values()),
        invalid=sum(trial.verdict == VERDICT_INVALID for pair in pairs for trial in pair),
        conclusion=INCONCLUSIVE,
        case_ids=[] if part == "all" else cases,
        better_cases=differences.better_cases,
        worse_cases=differences.worse_cases,
    )
    if unequal := sum(old.lifted != new.lifted for old, new in pairs):
        contrast.caveats.append(
            f"In {unequal} of {len(pairs)} pairs only one side had its token limit lifted."
        )
        return contrast
    contrast.MergeFrom(
        comparison_pb2.Contrast(
            interval=_interval(inference, observed),
            bounds=_interval(inference, differences),
            conclusion=inference.conclusion(differences),
            p_value=inference.p_value(differences),
            level=inference.is_level(differences),
            more_cases=_more_cases(pairs, inference.is_settled),
        )
    )
    if contrast.invalid:
        contrast.caveats.append("This allows for any outcome of the trials that could not be judged.")
    return contrast


def _parts(pairs: Sequence[Pair]) -> Iterator[tuple[str, list[Pair]]]:
    rules: dict[str, Callable[[TrialResult, TrialResult], bool]] = {}
    if any(trial.withdrawn for pair in pairs for trial in pair):
        rules["before_withdrawal"] = lambda old, new: not (old.withdrawn or new.withdrawn)
    if any(trial.lifted for pair in pairs for trial in pair):
        rules["before_lift"] = lambda old, new: not (old.lifted or new.lifted)
        rules["after_lift"] = lambda old, new: old.lifted and new.lifted
        rules["unequal_limits"] = lambda old, new: old.lifted != new.lifted
    for part, belongs in rules.items():
        if members := [pair for pair in pairs if belongs(*pair)]:
            yield part, members


def _change(case: Sequence[Pair]) -> str:
    difference = pass_differences(case)
    worst, best = mean_of(difference.worst), mean_of(difference.best)
    if worst > 0 or best < 0:
        return "improved" if worst > 0 else "regressed"
    return "mixed" if worst == best else "unclear"


def _changed(pairs: Sequence[Pair]) -> Iterator[comparison_pb2.ChangedCase]:
    for case_id, case in by_case(pairs).items():
        baseline, candidate = [old.verdict for old, _ in case], [new.verdict for _, new in case]
        if baseline != candidate:
            yield comparison_pb2.ChangedCase(
                case_id=case_id, baseline=baseline, candidate=candidate, change=_change(case)
            )


def _usage(
    pairs: Sequence[Pair], used: Callable[[TrialResult], float], inference: Inference
) -> comparison_pb2.UsageContrast | None:
    """Money and time have no upper bound, so what is tested is which side uses more on most cases."""
    if not pairs:
        return None
    gaps = [sum(used(new) - used(old) for old, new in case) for case in by_case(pairs).values()]
    signs = Differences.of([(gap < 0, gap > 0)] for gap in gaps)
    return comparison_pb2.UsageContrast(
        baseline_mean=fmean(used(old) for old, _ in pairs),
        candidate_mean=fmean(used(new) for _, new in pairs),
        cases=len(gaps),
        higher_cases=sum(gap > 0 for gap in gaps),
        lower_cases=sum(gap < 0 for gap in gaps),
        conclusion=_USAGE_CONCLUSIONS[inference.conclusion(signs)],
    )


def pairing_of(pairs: Sequence[Pair], inference: Inference) -> comparison_pb2.Pairing:
    # A trial that broke off is cheap and quick, to nobody's credit.
    judged = [(old, new) for old, new in pairs if VERDICT_INVALID not in (old.verdict, new.verdict)]
    timed = [(old, new) for old, new in judged if old.HasField("seconds") and new.HasField("seconds")]
    pairing = comparison_pb2.Pairing(
        baseline_agent_id=pairs[0][0].agent_id,
        candidate_agent_id=pairs[0][1].agent_id,
        overall=_contrast("all", pairs, inference),
        parts=[_contrast(part, members, inference) for part, members in _parts(pairs)],
        changed=_changed(pairs),
        ratings=rating_contrasts(pairs, inference),
        cost=_usage(judged, _cost, inference),
        time=_usage(timed, lambda trial: trial.seconds, inference),
    )
    if any(trial.unconfirmed for pair in judged for trial in pair):
        pairing.cost.unconfirmed, pairing.cost.conclusion = True, INCONCLUSIVE
    return pairing
