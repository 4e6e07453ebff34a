"""What must be the same for two results to be compared."""

from collections.abc import Collection, Iterator

from counterfoil.identity import DIGEST_PATTERN, digest_of_record, short
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.names import word_of
from counterfoil.v1.review_pb2 import ReviewerKind
from counterfoil.v1.run_pb2 import Participant
from counterfoil.v1.run_terms import COMPARABLE_BASELINE, ORIGINAL

_MAX_NAMED = 10


def format_ids(ids: Collection[str]) -> str:
    more = len(ids) - _MAX_NAMED
    return ", ".join(sorted(ids)[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def reasons_unranked(run: comparison_pb2.Measurement) -> Iterator[str]:
    """Why its trials are not a fair sample of anything."""
    spec = run.spec
    if spec.kind not in (ORIGINAL, COMPARABLE_BASELINE):
        yield (
            f"kind: run {run.run_id} is a {spec.kind}, which runs only a part that earlier results chose. "
            "It is never ranked. To compare, run the whole again."
        )
    elif spec.golden:
        yield f"kind: run {run.run_id} had golden inputs, and tests single steps. It is never ranked."
    elif run.results:
        slots = {(trial.agent_id, trial.case_id, trial.repetition) for trial in run.results}
        planned = {
            (participant.agent_id, case.case_id, repetition)
            for participant in spec.participants
            for case in run.cases
            for repetition in range(1, spec.repetitions + 1)
        }
        if slots != planned or len(run.results) != len(planned):
            yield f"trials: run {run.run_id} does not have one result for each trial that it planned."


def _terms(run: comparison_pb2.Measurement) -> dict[str, str]:
    spec = run.spec
    terms = {
        "mode": spec.execution_mode,
        "profile": spec.evaluation_profile,
        "isolation": spec.isolation,
        # Every home starts with a cohort of its own, in which nothing has been abandoned.
        "cohort": spec.cohort_id if run.later_cohort else "its home's first",
        "repetitions": str(spec.repetitions),
        "currency": spec.currency,
        "turn timeout": f"{spec.turn_timeout_seconds} s",
        "idle timeout": f"{spec.idle_timeout_seconds} s",
        "scorer": f"{spec.scorer.name} {spec.scorer.digest}",
    }
    if spec.scorer.HasField("semantic"):
        semantic = spec.scorer.semantic
        who = f"{semantic.provider} {semantic.model}".strip()
        terms["semantic judge"] = f"{who} ({digest_of_record(semantic)})"
    for reviewer in spec.reviewers:
        kind = f"{'stand-in ' if reviewer.stand_in else ''}{word_of(ReviewerKind, reviewer.kind)}"
        terms[f"reviewer {reviewer.name}"] = f"{kind} {reviewer.identity}"
    return dict(spec.policies) | terms


def _format_term(value: str | None) -> str:
    return "not set" if value is None else DIGEST_PATTERN.sub(lambda digest: short(digest[0]), value)


def changed_cases(
    baseline: comparison_pb2.Measurement, candidate: comparison_pb2.Measurement
) -> dict[str, list[str]]:
    """The ids that both have for different cases, by what differs."""
    old, new = ({case.case_id: case for case in run.cases} for run in (baseline, candidate))
    differing: dict[str, list[str]] = {}
    for case_id in old.keys() & new.keys():
        one, other = old[case_id], new[case_id]
        if one.task_digest != other.task_digest:
            what = "the task (case.yaml, an input or a rubric) differs"
        elif sorted(one.assertion_ids) != sorted(other.assertion_ids):
            what = "the planned assertions differ"
        elif one.judged_digest != other.judged_digest:
            what = "the expectations (judge.yaml) differ"
        else:
            continue
        differing.setdefault(what, []).append(case_id)
    return differing


def _case_differences(
    baseline: comparison_pb2.Measurement, candidate: comparison_pb2.Measurement
) -> Iterator[str]:
    old, new = ({case.case_id for case in run.cases} for run in (baseline, candidate))
    changed = changed_cases(baseline, candidate)
    some_are_same = len(old & new) > sum(map(len, changed.values()))
    advice = " To compare the rest, add --shared-cases." if some_are_same else ""
    for side, only in (("baseline", old - new), ("candidate", new - old)):
        if only:
            yield f"cases: only the {side} has {format_ids(only)}.{advice}"
    yield from (f"cases: {what} in {format_ids(ids)}.{advice}" for what, ids in sorted(changed.items()))


def _shared_sessions(run: comparison_pb2.Measurement) -> set[str]:
    return {" + ".join(workflow.case_ids) for workflow in run.spec.workflows if len(workflow.case_ids) > 1}


def differences(baseline: comparison_pb2.Measurement, candidate: comparison_pb2.Measurement) -> Iterator[str]:
    old, new = _terms(baseline), _terms(candidate)
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            was, is_now = _format_term(old.get(name)), _format_term(new.get(name))
            advice = " Judge the older run again: counterfoil rejudge RUN" if name == "scorer" else ""
            yield f"{name}: {was} in the baseline, {is_now} in the candidate.{advice}"
    yield from _case_differences(baseline, candidate)
    before, after = _shared_sessions(baseline), _shared_sessions(candidate)
    for side, only in (("baseline", before - after), ("candidate", after - before)):
        if only:
            yield f"workflows: only the {side} runs in one session {format_ids(only)}."


def participant_changes(old: Participant, new: Participant) -> list[str]:
    """These are what is being compared, so none of them is a difference of contract."""
    fields = {"skills": "skills_digest", "model": "model", "command": "arguments", "scripts": "scripts"}
    fields |= {"adapter": "adapter", "protocol": "protocol", "roles": "roles"}
    changed = [what for what, field in fields.items() if getattr(old, field) != getattr(new, field)]
    return changed or (["configuration"] if old.identity != new.identity else [])
