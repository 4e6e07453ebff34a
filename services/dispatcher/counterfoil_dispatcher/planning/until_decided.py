"""Plans a run that may stop early: its cases must be independent, and are put in the seed's order."""

from collections.abc import Iterator

from counterfoil.errors import InputError
from counterfoil.paired_stats.stopping import place_in_order
from counterfoil.suites.registry import Registry
from counterfoil.v1.judge_pb2 import PlanCasesResponse
from counterfoil.v1.run_pb2 import RunSpec
from counterfoil.v1.run_terms import FULL


def _dependencies(spec: RunSpec, registry: Registry, planned: PlanCasesResponse) -> Iterator[str]:
    for workflow in spec.workflows:
        case_id, *others = workflow.case_ids
        if others:
            yield f"{case_id} shares a session with {others[0]}"
        if registry.assesses_others(case_id):
            yield f"{case_id} assesses the other cases"
        for given in registry.case(case_id).inputs.values():
            if given.source and given.source[0] != case_id:
                yield f"{case_id} takes an input from {given.source[0]}"
    for case_id in planned.case_ids_judged_with_others:
        yield f"an assertion of {case_id} reads other cases"


def plan_until_decided(spec: RunSpec, registry: Registry, planned: PlanCasesResponse) -> None:
    if spec.evaluation_profile == FULL:
        raise InputError(f"Profile {FULL} runs every case. Leave out --until-decided, or the profile.")
    if dependency := next(_dependencies(spec, registry, planned), None):
        raise InputError(
            f"--until-decided needs cases that can run in any order, and {dependency}. "
            "Choose independent cases with --case, or leave the option out."
        )
    spec.workflows.sort(key=lambda workflow: place_in_order(spec.seed, workflow.case_ids[0]))
