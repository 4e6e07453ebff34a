"""From measurements to a comparison, or to the reasons why there can be none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from counterfoil.errors import InputError
from counterfoil.paired_stats import renames
from counterfoil.paired_stats.inference import CONFIDENCE, Inference
from counterfoil.paired_stats.trials import paired
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.judge_pb2 import VERDICT_INVALID
from counterfoil.v1.run_pb2 import Participant
from counterfoil_judge.comparison import comparability, scope
from counterfoil_judge.comparison.contrasts import MISSING_DATA, more_cases_for_margin, pairing_of
from counterfoil_judge.comparison.standings import standing_of


class _Side:
    def __init__(self, run: comparison_pb2.Measurement) -> None:
        self.run = run
        self.participants: dict[str, Participant] = {each.agent_id: each for each in run.spec.participants}
        self.trials: dict[str, list[comparison_pb2.TrialResult]] = defaultdict(list)
        for trial in run.results:
            self.trials[trial.agent_id].append(trial)

    def standings(self) -> list[comparison_pb2.Standing]:
        return [standing_of(self.run, self.trials[agent_id]) for agent_id in self.participants]


def _new_comparison(
    baseline: comparison_pb2.Measurement, candidate: comparison_pb2.Measurement, seed: int
) -> comparison_pb2.Comparison:
    return comparison_pb2.Comparison(
        baseline_run_id=baseline.run_id,
        baseline_judgment=baseline.judgment,
        candidate_run_id=candidate.run_id,
        candidate_judgment=candidate.judgment,
        execution_mode=candidate.spec.execution_mode,
        evaluation_profile=candidate.spec.evaluation_profile,
        isolation=candidate.spec.isolation,
        currency=candidate.spec.currency,
        method=comparison_pb2.Method(confidence=CONFIDENCE, seed=seed, missing_data=MISSING_DATA),
        refusals=dict.fromkeys(
            [*comparability.reasons_unranked(baseline), *comparability.reasons_unranked(candidate)]
        ),
        notes=dict.fromkeys([*baseline.notes, *candidate.notes]),
    )


def _comparable_cases(sides: Sequence[_Side], standings: Sequence[comparison_pb2.Standing]) -> Iterator[str]:
    withdrawn = {(each.run_id, each.agent_id) for each in standings if each.HasField("withdrawn_at")}
    if not withdrawn or len(withdrawn) == len(standings):
        return
    unjudged = {
        trial.case_id
        for side in sides
        for trial in side.run.results
        if trial.verdict == VERDICT_INVALID and (side.run.run_id, trial.agent_id) not in withdrawn
    }
    yield from (case.case_id for case in sides[-1].run.cases if case.case_id not in unjudged)


def _add_results(
    comparison: comparison_pb2.Comparison,
    request: comparison_pb2.CompareRequest,
    runs: Sequence[comparison_pb2.Measurement],
    agent_pairs: Sequence[tuple[str, str]],
    comparisons: int,
) -> None:
    """`runs` is the baseline and the candidate, or the one run."""
    inference = Inference(any(run.spec.HasField("until_decided") for run in runs), comparisons)
    comparison.method.name = inference.name
    comparison.method.comparisons = comparisons
    comparison.method.optional_stopping = inference.optional_stopping
    # Before a run has started there is only its contract to check.
    if comparison.refusals or not all(run.results for run in runs):
        return
    counted = renames.case_ids(runs[-1]).difference(*map(scope.cases_after_stop, runs))
    if not counted:
        comparison.refusals.append("cases: none that the runs share comes before their early stop.")
        return
    sides = [_Side(scope.only_cases(run, counted)) for run in runs]
    old, new = sides[0], sides[-1]
    comparison.standings.extend(standing for side in sides for standing in side.standings())
    comparison.comparable_case_ids.extend(_comparable_cases(sides, comparison.standings))
    for old_id, new_id in agent_pairs:
        pairs = paired(old.trials[old_id], new.trials[new_id])
        pairing = pairing_of(pairs, inference)
        # An answer from a recording comes at once.
        if any(run.spec.HasField("reuse") for run in runs):
            pairing.ClearField("time")
        changes = comparability.participant_changes(old.participants[old_id], new.participants[new_id])
        pairing.participant_changes.extend(changes)
        comparison.pairings.append(pairing)
        if request.HasField("margin") and (more := more_cases_for_margin(pairs, inference, request.margin)):
            comparison.more_cases_for_margin[new_id].CopyFrom(more)


def _compare_within_run(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    run = _Side(request.candidate)
    if request.renamed_cases:
        raise InputError("A case is renamed between two runs, and only one was given.")
    if request.shared_cases:
        raise InputError("--shared-cases is about two runs, and only one was given.")
    if len(run.participants) < 2:
        raise InputError(f"Run {run.run.run_id} has one participant. Name a second run to compare it with.")
    comparison = _new_comparison(run.run, run.run, request.seed)
    chosen = renames.given_agents(request.renamed_agents, run.participants, run.participants)
    comparison.scope.extend(scope.stop_notes(run.run))
    # A pair that was picked out, perhaps for its result, is corrected as it would be among all.
    every_pair = list(combinations(run.participants, 2))
    _add_results(comparison, request, [run.run], sorted(chosen.items()) or every_pair, len(every_pair))
    return comparison


def _aligned(request: comparison_pb2.CompareRequest) -> tuple[_Side, _Side, list[str]]:
    """Both runs with the same ids for the same cases, and a note for each rename."""
    old, new = request.baseline, request.candidate
    forward = renames.declared_cases(old, new) | renames.given_cases(request.renamed_cases, old, new)
    old = renames.renamed(old, forward)
    backward = renames.declared_cases(new, old)
    declared = [f"{one} = {other}" for one, other in (forward | backward).items()]
    notes = [f"Declared the same case: {comparability.format_ids(declared)}."] if declared else []
    return _Side(old), _Side(renames.renamed(new, backward)), notes


def _compare_runs(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    old, new, notes = _aligned(request)
    comparison = _new_comparison(old.run, new.run, request.seed)
    comparison.notes.extend(notes)
    comparison.scope.extend(scope.stop_notes(old.run, new.run))
    comparison.refusals.extend(scope.order_difference(old.run, new.run))
    runs = [old.run, new.run]
    if request.shared_cases:
        runs[0], runs[1], left_out = scope.shared_cases(old.run, new.run)
        comparison.scope.extend(left_out)
    comparison.refusals.extend(comparability.differences(*runs))
    given = renames.given_agents(request.renamed_agents, old.participants, new.participants)
    earlier = {each: each for each in old.participants if each not in given}
    earlier |= {new_id: old_id for old_id, new_id in given.items()}
    agent_pairs = [(earlier[each], each) for each in new.participants if each in earlier]
    comparison.unpaired_agent_ids.extend(each for each in new.participants if each not in earlier)
    if not agent_pairs:
        comparison.refusals.append(
            f"participants: the baseline has {comparability.format_ids(old.participants)}, the candidate "
            f"{comparability.format_ids(new.participants)}. Pair two of them with --rename-agent OLD=NEW."
        )
    _add_results(comparison, request, runs, agent_pairs, len(agent_pairs))
    return comparison


def compare(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    if request.seed < 0:
        raise InputError("A seed cannot be negative.")
    return _compare_runs(request) if request.HasField("baseline") else _compare_within_run(request)
