"""Which of a suite's cases share a workflow, and the order in which they run."""

from counterfoil.documents.document import Loaded
from counterfoil.formats.suite import Suite


def workflows_of(loaded: Loaded[Suite]) -> dict[str, list[str]]:
    """Each workflow runs where its first case stands in the suite."""
    suite, listed = loaded.value, _listed(loaded)
    owner = _owners(loaded, listed)
    ordered = {owner.get(case_id, case_id): [case_id] for case_id in suite.cases}
    ordered |= {workflow_id: list(suite.workflows[workflow_id]) for workflow_id in owner.values()}
    for workflow_id in suite.budgets.workflows.keys() - ordered.keys():
        raise loaded.error(("budgets", "workflows", workflow_id), "there is no such workflow.")
    return ordered


def _listed(loaded: Loaded[Suite]) -> set[str]:
    """The suite's cases. Whatever else in it names a case must name one of these."""
    suite, negatives = loaded.value, loaded.value.budgets.negatives.cases
    listed: set[str] = set()
    for index, case_id in enumerate(suite.cases):
        if case_id in listed:
            raise loaded.error(("cases", index), f"{case_id!r} is listed twice.")
        listed.add(case_id)
    for index, case_id in enumerate(negatives):
        if case_id not in listed:
            raise loaded.error(("budgets", "negatives", "cases", index), f"{case_id!r} is not in `cases`.")
    for name, index, need in suite.requires.needs():
        for position, case_id in enumerate(need.cases):
            if case_id not in listed:
                raise loaded.error(
                    ("requires", name, index, "cases", position), f"{case_id!r} is not in `cases`."
                )
    return listed


def _owners(loaded: Loaded[Suite], listed: set[str]) -> dict[str, str]:
    """The declared workflow of each case that has one."""
    owner: dict[str, str] = {}
    for workflow_id, members in loaded.value.workflows.items():
        if workflow_id in listed and workflow_id not in members:
            raise loaded.error(("workflows", workflow_id), "a case outside this workflow has the same id.")
        for index, case_id in enumerate(members):
            at = ("workflows", workflow_id, index)
            if case_id not in listed:
                raise loaded.error(at, f"{case_id!r} is not in `cases`.")
            if case_id in owner:
                raise loaded.error(at, f"{case_id!r} is already in workflow {owner[case_id]!r}.")
            if case_id in loaded.value.budgets.negatives.cases and len(members) > 1:
                raise loaded.error(at, f"{case_id!r} is a negative scenario, so it must run alone.")
            owner[case_id] = workflow_id
    return owner
