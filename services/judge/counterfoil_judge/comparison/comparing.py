"""From measurements to a comparison, or to the reasons why there can be none. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from counterfoil.errors import InputError
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.judge_pb2 import VERDICT_INVALID
from counterfoil.v1.run_pb2 import Participant
from counterfoil_judge.comparison import contract, intervals, renames
from counterfoil_judge.comparison.contrasts import MISSING_DATA, pair_up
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


def _heading(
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
        method=comparison_pb2.Method(
            name="percentile bootstrap over cases",
            confidence=intervals.CONFIDENCE,
            resamples=intervals.RESAMPLES,
            seed=seed,
            least_cases=intervals.LEAST_CASES,
            missing_data=MISSING_DATA,
        ),
        refusals=dict.fromkeys([*contract.unranked(baseline), *contract.unranked(candidate)]),
        notes=dict.fromkeys([*baseline.notes, *candidate.notes]),
    )


def _comparable_cases(sides: Sequence[_Side], standings: Sequence[comparison_pb2.Standing]) -> Iterator[str]:
    gone = {(each.run_id, each.agent_id) for each in standings if each.HasField("withdrawn_at")}
    if not gone or len(gone) == len(standings):
        return
    unjudged = {
        trial.case_id
        for side in sides
        for trial in side.run.results
        if trial.verdict == VERDICT_INVALID and (side.run.run_id, trial.agent_id) not in gone
    }
    yield from (case.case_id for case in sides[-1].run.cases if case.case_id not in unjudged)


def _fill(
    comparison: comparison_pb2.Comparison, old: _Side, new: _Side, couples: Sequence[tuple[str, str]]
) -> None:
    # Before a run has started there is only its contract to check.
    if comparison.refusals or not (old.trials and new.trials):
        return
    sides = [new] if old is new else [old, new]
    comparison.standings.extend(standing for side in sides for standing in side.standings())
    comparison.comparable_case_ids.extend(_comparable_cases(sides, comparison.standings))
    for old_id, new_id in couples:
        pairing = pair_up(old.trials[old_id], new.trials[new_id], comparison.method.seed)
        changes = contract.participant_changes(old.participants[old_id], new.participants[new_id])
        pairing.participant_changes.extend(changes)
        comparison.pairings.append(pairing)


def _within(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    run = _Side(request.candidate)
    if request.renamed_cases:
        raise InputError("A case is renamed between two runs, and only one was given.")
    if len(run.participants) < 2:
        raise InputError(f"Run {run.run.run_id} has one participant. Name a second run to compare it with.")
    comparison = _heading(run.run, run.run, request.seed)
    chosen = renames.given_agents(request.renamed_agents, run.participants, run.participants)
    _fill(comparison, run, run, sorted(chosen.items()) or list(combinations(run.participants, 2)))
    return comparison


def _aligned(request: comparison_pb2.CompareRequest) -> tuple[_Side, _Side, list[str]]:
    """Both runs with the same ids for the same cases, and a note for each rename."""
    old, new = request.baseline, request.candidate
    forward = renames.declared_cases(old, new) | renames.given_cases(request.renamed_cases, old, new)
    old = renames.renamed(old, forward)
    backward = renames.declared_cases(new, old)
    declared = [f"{one} = {other}" for one, other in (forward | backward).items()]
    notes = [f"Declared the same case: {contract.named(declared)}."] if declared else []
    return _Side(old), _Side(renames.renamed(new, backward)), notes


def _between(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    old, new, notes = _aligned(request)
    comparison = _heading(old.run, new.run, request.seed)
    comparison.notes.extend(notes)
    comparison.refusals.extend(contract.differences(old.run, new.run))
    given = renames.given_agents(request.renamed_agents, old.participants, new.participants)
    earlier = {each: each for each in old.participants if each not in given}
    earlier |= {new_id: old_id for old_id, new_id in given.items()}
    couples = [(earlier[each], each) for each in new.participants if each in earlier]
    comparison.unpaired_agent_ids.extend(each for each in new.participants if each not in earlier)
    if not couples:
        comparison.refusals.append(
            f"participants: the baseline has {contract.named(old.participants)}, the candidate "
            f"{contract.named(new.participants)}. Pair two of them with --rename-agent OLD=NEW."
        )
    _fill(comparison, old, new, couples)
    return comparison


def compare(request: comparison_pb2.CompareRequest) -> comparison_pb2.Comparison:
    if request.seed < 0:
        raise InputError("A seed cannot be negative.")
    return _between(request) if request.HasField("baseline") else _within(request)
