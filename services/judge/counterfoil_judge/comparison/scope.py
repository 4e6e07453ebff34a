"""Which cases a comparison leaves out: those after an early stop, and those that only one run has."""

from collections.abc import Iterator, Set

from counterfoil.paired_stats.renames import WORKFLOW_BUDGET, case_ids
from counterfoil.v1.comparison_pb2 import Measurement
from counterfoil_judge.comparison import comparability

# A quota has to grow with the dataset. One that ran out shows in the verdicts.
_QUOTAS = "quota."


def only_cases(run: Measurement, kept: Set[str]) -> Measurement:
    copy = Measurement()
    copy.CopyFrom(run)
    del copy.cases[:], copy.results[:], copy.spec.workflows[:]
    copy.cases.extend(case for case in run.cases if case.case_id in kept)
    copy.results.extend(trial for trial in run.results if trial.case_id in kept)
    copy.spec.workflows.extend(each for each in run.spec.workflows if not kept.isdisjoint(each.case_ids))
    return copy


def cases_after_stop(run: Measurement) -> set[str]:
    return {trial.case_id for trial in run.results if trial.after_stop}


def stop_notes(*runs: Measurement) -> Iterator[str]:
    for run in runs:
        if spared := cases_after_stop(run):
            counted = len(run.cases) - len(spared)
            yield f"Run {run.run_id} stopped early, so {counted:,} of its {len(run.cases):,} cases count."


def order_difference(old: Measurement, new: Measurement) -> Iterator[str]:
    """The test holds for cases up to a stop, and not for what two stops in two orders have in common."""
    may_stop = [
        cases_after_stop(run) if run.results else run.spec.HasField("until_decided") for run in (old, new)
    ]
    if all(may_stop) and old.spec.seed != new.spec.seed:
        yield (
            f"seed: {old.spec.seed} in the baseline, {new.spec.seed} in the candidate. "
            "Runs that stop early must take their cases in the same order."
        )


def _drop_policies_of_other_cases(run: Measurement, other: Measurement) -> None:
    workflows = {each.id for each in run.spec.workflows}
    for name in list(run.spec.policies):
        workflow_id = name.removeprefix(WORKFLOW_BUDGET).rpartition(".")[0]
        of_other_workflow = name.startswith(WORKFLOW_BUDGET) and workflow_id not in workflows
        of_other_purchase = (
            name.startswith("role ") or " prices of " in name
        ) and name not in other.spec.policies
        if of_other_workflow or of_other_purchase or name.startswith(_QUOTAS):
            del run.spec.policies[name]


def shared_cases(old: Measurement, new: Measurement) -> tuple[Measurement, Measurement, list[str]]:
    """Both with only the cases that are the same in each, and what was left out. With none, as they were."""
    changed = {each for ids in comparability.changed_cases(old, new).values() for each in ids}
    shared = (case_ids(old) & case_ids(new)) - changed
    left_out = {
        "only the baseline has": case_ids(old) - case_ids(new),
        "only the candidate has": case_ids(new) - case_ids(old),
        "changed": changed,
    }
    if not shared or not any(left_out.values()):
        return old, new, []
    notes = [f"Only the cases that are the same in both runs are compared, which is {len(shared):,}."]
    notes += [
        f"Left out, {len(ids):,} that {why}: {comparability.format_ids(ids)}."
        for why, ids in left_out.items()
        if ids
    ]
    old_part, new_part = only_cases(old, shared), only_cases(new, shared)
    _drop_policies_of_other_cases(old_part, new)
    _drop_policies_of_other_cases(new_part, old)
    return old_part, new_part, notes
