"""From a request to a manifest with every trial planned."""

from collections.abc import Sequence

from counterfoil import clock
from counterfoil.errors import Conflict, InputError
from counterfoil.identity import digest_of_json, digest_of_record, short
from counterfoil.suites.registry import Registry
from counterfoil.v1 import run_terms
from counterfoil.v1.dispatcher_pb2 import CreateRunRequest, Lane
from counterfoil.v1.judge_pb2 import PlanCasesResponse
from counterfoil.v1.ledger_pb2 import Balance
from counterfoil.v1.run_pb2 import Manifest, PlannedTrial, PlannedWorkflow, RunSpec
from counterfoil_dispatcher.planning.sources import FORMAT
from counterfoil_dispatcher.planning.until_decided import plan_until_decided
from counterfoil_dispatcher.rules.frozen_run import cases_of, trial_id

MAX_TRIALS = 100_000
# No workflow can have this id.
_NEGATIVES = "negative scenarios"


def check_size(spec: RunSpec, case_ids: Sequence[str]) -> None:
    if not spec.participants or spec.repetitions < 1:
        raise InputError("A run needs at least one agent and one repetition.")
    if len(spec.participants) * spec.repetitions * len(case_ids) > MAX_TRIALS:
        raise InputError(f"A run may have at most {MAX_TRIALS:,} trials. Lower --repeat, or choose cases.")


def check_mode(spec: RunSpec) -> None:
    if spec.kind != run_terms.ORIGINAL and not spec.parent_run_id:
        raise InputError(f"A run of kind {spec.kind!r} needs a parent.")
    if spec.kind != run_terms.ORIGINAL and spec.HasField("reuse"):
        raise InputError(f"A {spec.kind} buys all that it runs afresh, so it cannot reuse a run.")
    if spec.execution_mode not in run_terms.MODES:
        raise InputError(f"There is no mode {spec.execution_mode!r}. Choose {' or '.join(run_terms.MODES)}.")
    media_models = [each.agent_id for each in spec.participants if each.adapter == "generate"]
    if media_models and spec.evaluation_profile != run_terms.OPEN:
        raise InputError(
            f'Agent "{media_models[0]}" is only a media model, which can take no staged case. '
            "Leave it out with --agent, or use it in an evaluation file."
        )
    if spec.evaluation_profile == run_terms.OPEN and spec.kind not in (
        run_terms.ORIGINAL,
        run_terms.RERUN_FAILED,
    ):
        raise InputError(
            "Open cases have no items to repair. Use: counterfoil rerun-failed RUN --budget AMOUNT"
        )
    plain = [each.agent_id for each in spec.participants if each.protocol == "plain"]
    if plain and spec.execution_mode == run_terms.HOST_CONTROLLED:
        raise InputError(
            f'Agent "{plain[0]}" has `protocol: plain`, so it writes no plans for the host to send. '
            f"Leave it out, or use mode {run_terms.AGENT_NATIVE}."
        )


def authorization_for(spec: RunSpec, balances: Sequence[Balance], *, buys: bool) -> str:
    """The id of the consent that covers the run. Only a run that buys nothing may go without."""
    named = {agent_id for balance in balances for agent_id in balance.authorization.participants}
    left_out = [each.agent_id for each in spec.participants if each.agent_id not in named]
    if buys and left_out:
        raise Conflict(
            f'Paid dispatch is off: "{left_out[0]}" is not authorized to spend on "{spec.suite_id}".\n'
            f"Allow it with: counterfoil authorize {spec.suite_id} --total AMOUNT"
        )
    return balances[0].authorization.id if balances else ""


def _planned(registry: Registry, workflow_id: str, case_ids: list[str]) -> PlannedWorkflow:
    limits = registry.limits(workflow_id)
    return PlannedWorkflow(
        id=workflow_id,
        case_ids=case_ids,
        token_budget_id=_NEGATIVES if registry.is_negative(case_ids[0]) else workflow_id,
        limit_tokens=limits.tokens,
        limit_seconds=limits.minutes * 60,
        limit_turns=limits.turns,
    )


def complete_spec(spec: RunSpec, registry: Registry, planned: PlanCasesResponse, cohort_id: str) -> RunSpec:
    chosen = {case.case_id for case in planned.cases}
    complete = RunSpec()
    complete.CopyFrom(spec)
    complete.MergeFrom(
        RunSpec(
            suite_version=registry.suite.version,
            dataset_digest=digest_of_json({case.case_id: case.digest for case in planned.cases}),
            workflows=[
                _planned(registry, workflow_id, [each for each in members if each in chosen])
                for workflow_id, members in registry.workflows.items()
                if chosen.intersection(members)
            ],
            cases=planned.cases,
            scorer=planned.scorer,
            cohort_id=cohort_id,
            freeze_request=registry.suite.freeze == "request",
        )
    )
    if registry.is_open or registry.suite.concurrency > 1:
        complete.concurrency = spec.concurrency or registry.suite.concurrency
    if spec.HasField("until_decided"):
        plan_until_decided(complete, registry, planned)
    return complete


def make_manifest(
    request: CreateRunRequest,
    spec: RunSpec,
    authorization_id: str,
    lanes: Sequence[Lane],
    queued_id: str = "",
) -> Manifest:
    """A run that was queued has its id already."""
    started, spec_digest = clock.now(), digest_of_record(spec)
    run_id = (
        queued_id
        or f"{started:%Y%m%d-%H%M%S}-{short(spec_digest, 8)}-{short(digest_of_json(request.key), 4)}"
    )
    in_order = [case_id for workflow in spec.workflows for case_id in workflow.case_ids]
    trials = [
        PlannedTrial(
            trial_id=trial_id(run_id, lane.agent_id, case_id, lane.repetition),
            agent_id=lane.agent_id,
            case_id=case_id,
            repetition=lane.repetition,
        )
        for lane in lanes
        for case_id in cases_of(lane, in_order)
    ]
    return Manifest(
        format=FORMAT,
        run_id=run_id,
        spec_digest=spec_digest,
        spec=spec,
        trials=trials,
        provenance=request.provenance,
        dispatch_enabled=bool(authorization_id) and not request.dry_run,
        authorization_id=authorization_id,
        owner=request.owner,
        trigger=request.trigger,
        baseline_run_id=request.baseline_run_id,
        budget_subject=request.budget_subject,
        # Outside a sandbox, nothing stops an agent that finds a key from going round the proxy.
        enforcement="proxy" if spec.isolation == "sandbox" else "unavailable",
        created_at=clock.stamp(started),
    )
