"""Ids that were declared equivalent. A rename changes ids, and nothing else."""

from collections import Counter
from collections.abc import Collection, Mapping

from counterfoil.errors import InputError
from counterfoil.v1 import comparison_pb2

WORKFLOW_BUDGET = "budgets.workflows."
_INTERRUPT = "interrupt.after_receipt"


def case_ids(run: comparison_pb2.Measurement) -> set[str]:
    return {case.case_id for case in run.cases}


def _with_samples(mapping: Mapping[str, str], ids: Collection[str]) -> dict[str, str]:
    """The cases of a dataset, `<case>.<sample>`, follow their template."""
    found = {}
    for each in ids:
        stems = (each[:at] for at in range(len(each), 0, -1) if each[at : at + 1] in ("", "."))
        if stem := next((stem for stem in stems if stem in mapping), None):
            found[each] = mapping[stem] + each.removeprefix(stem)
    return found


def _require_apart(what: str, ids: Collection[str], mapping: Mapping[str, str]) -> None:
    for name, count in Counter(mapping.get(each, each) for each in ids).items():
        if count > 1:
            raise InputError(
                f"The renames give {count} {what}s of one run the id {name!r}. Map each to its own."
            )


def _require_known(what: str, names: Collection[str], known: Collection[str], side: str) -> None:
    for name in sorted(names):
        if name not in known and not (what == "case" and _with_samples({name: name}, known)):
            raise InputError(
                f"The {side} has no {what} {name!r}. Write a rename as BASELINE_ID=CANDIDATE_ID."
            )


def given_agents(mapping: Mapping[str, str], old: Collection[str], new: Collection[str]) -> dict[str, str]:
    _require_known("agent", mapping, old, "baseline")
    _require_known("agent", list(mapping.values()), new, "candidate")
    _require_apart("agent", mapping, mapping)
    return dict(mapping)


def given_cases(
    mapping: Mapping[str, str], old: comparison_pb2.Measurement, new: comparison_pb2.Measurement
) -> dict[str, str]:
    _require_known("case", mapping, case_ids(old), "baseline")
    _require_known("case", list(mapping.values()), case_ids(new), "candidate")
    return _with_samples(mapping, case_ids(old))


def declared_cases(older: comparison_pb2.Measurement, newer: comparison_pb2.Measurement) -> dict[str, str]:
    """What the newer run's suite says became of the cases that only the older one has."""
    declared, present = dict(newer.spec.renamed_cases), case_ids(newer)
    found = {each: each for each in case_ids(older) - present}
    # A case may have been renamed more than once.
    for _ in declared:
        steps = _with_samples(declared, set(found.values()) - present)
        found = {old: steps.get(now, now) for old, now in found.items()}
    added = present - case_ids(older)
    return {old: now for old, now in found.items() if now in added}


def _renamed_policy(name: str, value: str, mapping: Mapping[str, str]) -> tuple[str, str]:
    if name.startswith(WORKFLOW_BUDGET):
        # A case that runs alone is a workflow of the same id.
        workflow_id, _, limit = name.removeprefix(WORKFLOW_BUDGET).rpartition(".")
        return f"{WORKFLOW_BUDGET}{mapping.get(workflow_id, workflow_id)}.{limit}", value
    if name == _INTERRUPT:
        case_id, _, item_id = value.partition("/")
        return name, f"{mapping.get(case_id, case_id)}/{item_id}"
    return name, value


def renamed(run: comparison_pb2.Measurement, mapping: Mapping[str, str]) -> comparison_pb2.Measurement:
    _require_apart("case", case_ids(run), mapping)
    copy = comparison_pb2.Measurement()
    copy.CopyFrom(run)
    for case in copy.cases:
        case.case_id = mapping.get(case.case_id, case.case_id)
    for result in copy.results:
        result.case_id = mapping.get(result.case_id, result.case_id)
    for workflow in copy.spec.workflows:
        workflow.case_ids[:] = [mapping.get(each, each) for each in workflow.case_ids]
    copy.spec.policies.clear()
    copy.spec.policies.update(dict(_renamed_policy(*policy, mapping) for policy in run.spec.policies.items()))
    return copy
