"""Creates a run: asks the judge for the denominator and the ledger for consent, then stores the plan."""

import asyncio
import time

from counterfoil import telemetry, tenancy
from counterfoil.errors import InputError
from counterfoil.suites.registry import Registry
from counterfoil.v1 import dispatcher_pb2
from counterfoil.v1.judge_pb2 import PlanCasesRequest
from counterfoil.v1.ledger_pb2 import GetBalancesRequest, GetCohortRequest
from counterfoil.v1.run_pb2 import Manifest, Readiness, RunSpec
from counterfoil.v1.run_terms import OPEN
from counterfoil_dispatcher import store
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.planning import child_runs
from counterfoil_dispatcher.planning.cohorts import boundary_for
from counterfoil_dispatcher.planning.manifest import (
    authorization_for,
    check_mode,
    check_size,
    complete_spec,
    make_manifest,
)
from counterfoil_dispatcher.planning.profiles import canonical_profile, host_isolation, require_profile
from counterfoil_dispatcher.planning.sources import read_sources


def _original_lanes(spec: RunSpec) -> list[dispatcher_pb2.Lane]:
    return [
        dispatcher_pb2.Lane(agent_id=participant.agent_id, repetition=repetition)
        for participant in spec.participants
        for repetition in range(1, spec.repetitions + 1)
    ]


async def _authorization(
    peers: Peers, request: dispatcher_pb2.CreateRunRequest, registry: Registry, case_ids: list[str]
) -> str:
    spec = request.spec
    subject = request.budget_subject or f"suite:{spec.suite_id}"
    balances = await peers.ledger.GetBalances(GetBalancesRequest(subject=subject))
    if registry.is_open and not request.dry_run and not (request.budget_subject and balances.balances):
        raise InputError(f"{spec.suite_id} needs a budget of its own. Run it with: counterfoil eval")
    calls_model = any(participant.adapter == "model" for participant in spec.participants)
    sends = not (request.dry_run or spec.reuse.offline)
    buys = sends and (calls_model or any(registry.purchases(case_ids)))
    return authorization_for(spec, balances.balances, buys=buys)


def _record_of(
    peers: Peers, manifest: Manifest, readiness: Readiness, *, dry_run: bool
) -> dispatcher_pb2.Run:
    spec = manifest.spec
    return dispatcher_pb2.Run(
        run_id=manifest.run_id,
        project=spec.project,
        status=dispatcher_pb2.RUN_STATUS_PLANNED if dry_run else dispatcher_pb2.RUN_STATUS_INTERRUPTED,
        suite_id=spec.suite_id,
        suite_version=spec.suite_version,
        agent_ids=[participant.agent_id for participant in spec.participants],
        trigger=manifest.trigger,
        tally=dispatcher_pb2.Tally(planned=len(manifest.trials)),
        manifest_digest=peers.artifacts.put_record(manifest),
        readiness_digest=peers.artifacts.put_record(readiness),
        created_at=manifest.created_at,
        owner=manifest.owner,
        kind=spec.kind,
        parent_run_id=spec.parent_run_id,
        cohort_id=spec.cohort_id,
        execution_mode=spec.execution_mode,
        evaluation_profile=spec.evaluation_profile,
        baseline_run_id=manifest.baseline_run_id,
        baseline_eligible=manifest.baseline_eligible,
        currency=spec.currency,
        starting=not dry_run,
    )


async def create_run(peers: Peers, request: dispatcher_pb2.CreateRunRequest) -> dispatcher_pb2.Run:
    request.spec.project = tenancy.own_project(request.spec.project)
    tenancy.enter_project(request.spec.project)
    earlier = await peers.database.read(lambda connection: store.run_by_key(connection, request.key))
    if earlier and earlier.status != dispatcher_pb2.RUN_STATUS_NOT_STARTED:
        return earlier
    request.dry_run |= request.preview
    spec, began = request.spec, time.monotonic()
    registry, config = await asyncio.to_thread(read_sources, peers.artifacts, spec)
    spec.evaluation_profile = OPEN if registry.is_open else canonical_profile(spec.evaluation_profile)
    check_mode(spec)
    readiness = Readiness(checks=request.checks, files=request.readiness_files)
    case_ids = registry.with_dependencies(request.case_ids)
    check_size(spec, case_ids)
    child = await child_runs.plan_child_run(peers, spec, request.case_ids) if spec.parent_run_id else None
    if child:
        case_ids = child.apply_to(spec, registry, readiness)
    lanes = child.lanes if child else _original_lanes(spec)
    registry.check_roles(config, case_ids)
    require_profile(spec, registry, case_ids, readiness, dry_run=request.dry_run)

    authorization_id = await _authorization(peers, request, registry, case_ids)
    cohort = await peers.ledger.GetCohort(GetCohortRequest())
    planned = await peers.judge.PlanCases(
        PlanCasesRequest(suite_digest=spec.suite_digest, suite_id=spec.suite_id, case_ids=case_ids)
    )
    complete = complete_spec(spec, registry, planned, cohort.cohort_id)
    manifest = make_manifest(request, complete, authorization_id, lanes, earlier.run_id if earlier else "")
    manifest.host_isolation = host_isolation(spec, readiness)
    manifest.baseline_eligible = registry.suite.baseline_eligible
    if child:
        manifest.changes.CopyFrom(
            await child_runs.change_manifest(peers, child.parent, complete, request.reason)
        )
    if boundary := await boundary_for(peers, manifest, readiness, dry_run=request.dry_run):
        manifest.cohort_boundary.CopyFrom(boundary)
    manifest.preparation_seconds = round(request.preparation_seconds + time.monotonic() - began, 3)

    run = await asyncio.to_thread(_record_of, peers, manifest, readiness, dry_run=request.dry_run)
    if request.preview:
        return run
    for lane in lanes:
        lane.run_id = run.run_id
        if request.traceparent:
            with telemetry.span("lane", request.traceparent, run_id=run.run_id, agent_id=lane.agent_id):
                lane.traceparent = telemetry.traceparent()
    return await peers.database.write(lambda connection: store.add_run(connection, request.key, run, lanes))
