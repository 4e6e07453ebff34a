"""One participant's own results in a run: its verdicts, its ratings and its cost."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean

from counterfoil.paired_stats.ratings import mean_ratings
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.judge_pb2 import VERDICT_FAIL, VERDICT_INVALID, VERDICT_PASS

_MAX_K = 10


def _pass_hat_k(trials: Sequence[comparison_pb2.TrialResult], repetitions: int) -> dict[int, float]:
    """Of all the ways to draw k of a case's repetitions, the share in which every one passed."""
    passes = dict.fromkeys((trial.case_id for trial in trials), 0)
    for trial in trials:
        passes[trial.case_id] += trial.verdict == VERDICT_PASS
    return {
        k: fmean(math.comb(passed, k) / math.comb(repetitions, k) for passed in passes.values())
        for k in {*range(1, min(repetitions, _MAX_K) + 1), repetitions}
    }


def standing_of(
    run: comparison_pb2.Measurement, trials: Sequence[comparison_pb2.TrialResult]
) -> comparison_pb2.Standing:
    agent_id, verdicts = trials[0].agent_id, Counter(trial.verdict for trial in trials)
    standing = comparison_pb2.Standing(
        run_id=run.run_id,
        agent_id=agent_id,
        planned=len(trials),
        passed=verdicts[VERDICT_PASS],
        failed=verdicts[VERDICT_FAIL],
        invalid=verdicts[VERDICT_INVALID],
        pass_rate=verdicts[VERDICT_PASS] / len(trials),
        mean_score=fmean(trial.score for trial in trials),
        pass_hat_k=_pass_hat_k(trials, run.spec.repetitions),
        charged_micros=sum(trial.charged_micros for trial in trials),
        held_micros=sum(trial.held_micros for trial in trials),
        reused_micros=sum(trial.reused_micros for trial in trials),
        ratings=mean_ratings(trials, optional_stopping=run.spec.HasField("until_decided")),
    )
    if standing.passed:
        # Rounded up, so that the bound is never short.
        cost = standing.charged_micros + standing.held_micros + standing.reused_micros
        at_most = math.ceil(Fraction(cost, standing.passed))
        standing.cost_per_pass_at_most_micros = at_most
        if not any(trial.unconfirmed for trial in trials):
            standing.cost_per_pass_micros = at_most
    for decision in run.decisions:
        if decision.HasField("withdrawal") and decision.withdrawal.agent_id == agent_id:
            standing.withdrawn_at.CopyFrom(decision.decided_at)
    return standing
