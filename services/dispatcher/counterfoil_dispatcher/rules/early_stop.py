"""The stopping rule of a frozen run. On a resume it is given the stored verdicts again."""

from counterfoil.paired_stats import renames
from counterfoil.paired_stats.stopping import BaselineScores, EarlyStopping
from counterfoil.paired_stats.trials import pass_score
from counterfoil.v1.comparison_pb2 import MeasuredCase, Measurement
from counterfoil.v1.decisions import STOPPED_EARLY
from counterfoil.v1.dispatcher_pb2 import Tally
from counterfoil.v1.run_pb2 import Blocker, EarlyStop, RunSpec


def _baseline_scores(spec: RunSpec, baseline: Measurement) -> BaselineScores:
    """Of the cases that the gate will compare."""
    cases = [
        MeasuredCase(case_id=case.case_id, task_digest=case.task_digest, judged_digest=case.digest)
        for case in spec.cases
    ]
    planned = Measurement(spec=spec, cases=cases)
    own_ids = renames.declared_cases(baseline, planned)
    own_ids |= {theirs: own for own, theirs in renames.declared_cases(planned, baseline).items()}
    baseline = renames.renamed(baseline, own_ids)
    digests = {case.case_id: (case.task_digest, case.judged_digest) for case in cases}
    same = {
        case.case_id
        for case in baseline.cases
        if digests.get(case.case_id) == (case.task_digest, case.judged_digest)
    }
    scores = {
        (trial.agent_id, trial.case_id, trial.repetition): pass_score(trial.verdict)
        for trial in baseline.results
        if trial.case_id in same and not trial.after_stop
    }
    return BaselineScores(scores, spec.until_decided.margin)


def stopping_rule(spec: RunSpec, baseline: Measurement | None) -> EarlyStopping:
    return EarlyStopping(
        [workflow.case_ids[0] for workflow in spec.workflows],
        [participant.agent_id for participant in spec.participants],
        spec.repetitions,
        _baseline_scores(spec, baseline) if baseline else None,
    )


def score_of(tally: Tally) -> float | None:
    """Of one trial."""
    return tally.passed if tally.passed or tally.failed else None


def not_needed(stop: EarlyStop) -> Blocker:
    """It has no owner: nobody failed."""
    return Blocker(code=STOPPED_EARLY, detail=f"the run had its answer after {stop.cases:,} cases")
