"""Closes a lane or an open case with its bundle and judgments, and a run with the list of all its files."""

import asyncio
from collections import Counter

import sqlalchemy as sa

from counterfoil import clock
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import record_to_json
from counterfoil.v1 import judge_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, Lane, Run, Seal, Tally, Workflow
from counterfoil.v1.names import name_of
from counterfoil.v1.run_terms import REVIEW_PENDING
from counterfoil_dispatcher import store
from counterfoil_dispatcher.bundles import (
    gather_lane,
    gather_trial,
    lane_folder,
    place_files,
    spending_of,
    total_spending,
)
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.planning.sources import FORMAT
from counterfoil_dispatcher.rules.frozen_run import FrozenRun


def _stored_ref(artifacts: ArtifactStore, path: str, digest: str) -> ArtifactRef:
    return ArtifactRef(relative_path=path, digest=digest, size=artifacts.size(digest))


def _verdict_event(judgment: judge_pb2.Judgment) -> run_pb2.Event:
    verdict = name_of(judge_pb2.Verdict, judgment.verdict).lower()
    return run_pb2.Event(
        at=clock.stamp(),
        agent_id=judgment.agent_id,
        repetition=judgment.repetition,
        case_id=judgment.case_id,
        text=f"Judged: {verdict}. {judgment.reason}".rstrip(),
        verdict=verdict,
        awaits_review=judgment.primary_failure_code == REVIEW_PENDING,
    )


async def _judge(
    peers: Peers, frozen: FrozenRun, lane: Lane, bundle: run_pb2.Bundle, path: str, *, preview: bool = False
) -> tuple[Seal, list[run_pb2.Event]]:
    """Stores the bundle under this path, and its judgments beside their trials."""
    artifacts, folder, spec = peers.artifacts, lane_folder(lane), frozen.spec

    def store_bundle() -> ArtifactRef:
        place_files(bundle, folder, artifacts.size)
        return artifacts.put_named(path, record_to_json(bundle))

    def store_judgments() -> list[ArtifactRef]:
        return [
            artifacts.put_named(f"{folder}/{each.case_id}/judgment.json", record_to_json(each))
            for each in judgments
        ]

    stored = await asyncio.to_thread(store_bundle)
    request = judge_pb2.JudgeBundleRequest(
        bundle_digest=stored.digest, suite_digest=spec.suite_digest, suite_id=spec.suite_id, preview=preview
    )
    judgments = (await peers.judge.JudgeBundle(request)).judgments
    verdicts = Counter(judgment.verdict for judgment in judgments)
    seal = Seal(
        bundle=stored,
        judgments=await asyncio.to_thread(store_judgments),
        artifacts=bundle.artifacts,
        tally=Tally(
            passed=verdicts[judge_pb2.VERDICT_PASS],
            failed=verdicts[judge_pb2.VERDICT_FAIL],
            invalid=verdicts[judge_pb2.VERDICT_INVALID],
        ),
        spending=spending_of(bundle),
    )
    return seal, [_verdict_event(judgment) for judgment in judgments]


async def seal_lane(peers: Peers, frozen: FrozenRun, lease: store.Lease, trials: list[run_pb2.Trial]) -> None:
    lane = lease.lane
    bundle = await gather_lane(peers, frozen, lane, trials)
    seal, events = await _judge(peers, frozen, lane, bundle, f"{lane_folder(lane)}/bundle.json")
    sealed = Lane(bundle=seal.bundle, judgments=seal.judgments, tally=seal.tally, spending=seal.spending)
    sealed.MergeFrom(lane)
    await peers.database.write(
        lambda connection: store.save_lane(connection, store.Lease(sealed, lease.epoch), events)
    )


async def seal_trial(peers: Peers, frozen: FrozenRun, lease: store.Lease, workflow: Workflow) -> None:
    """Of an open case. It sets the workflow's `seal`."""
    lane, (trial,) = lease.lane, workflow.trials
    bundle = await gather_trial(peers, frozen, lane, trial)
    seal, events = await _judge(
        peers, frozen, lane, bundle, f"{lane_folder(lane)}/{trial.case_id}/bundle.json"
    )
    events[0].cost_micros = seal.spending.charged_micros + seal.spending.held_micros
    workflow.seal.CopyFrom(seal)
    await peers.database.write(lambda connection: store.save_workflow(connection, lease, workflow, events))


async def fails_unreviewed(peers: Peers, frozen: FrozenRun, lane: Lane, trial: run_pb2.Trial) -> bool:
    """Whether an open trial that has ended fails, whatever its reviewers will say."""
    bundle = await gather_trial(peers, frozen, lane, trial)
    seal, _ = await _judge(peers, frozen, lane, bundle, f"{lane_folder(lane)}/bundle.json", preview=True)
    return bool(seal.tally.failed)


async def preview_verdict(peers: Peers, frozen: FrozenRun, lease: store.Lease, workflow: Workflow) -> None:
    """Of a staged case that depends on no other. It sets the workflow's `previewed`."""
    lane, (trial,) = lease.lane, workflow.trials
    bundle = await gather_lane(peers, frozen, lane, [trial], trial.case_id)
    seal, _ = await _judge(peers, frozen, lane, bundle, f"{lane_folder(lane)}/bundle.json", preview=True)
    workflow.previewed.CopyFrom(seal.tally)
    await peers.database.write(lambda connection: store.save_workflow(connection, lease, workflow, ()))


def _seals(connection: sa.Connection, artifacts: ArtifactStore, run_id: str) -> list[Seal]:
    found = []
    for lease in store.lanes_of(connection, run_id):
        lane = lease.lane
        if lane.HasField("bundle"):
            files = artifacts.read_record(lane.bundle.digest, run_pb2.Bundle).artifacts
            found.append(
                Seal(
                    bundle=lane.bundle,
                    judgments=lane.judgments,
                    artifacts=files,
                    tally=lane.tally,
                    spending=lane.spending,
                )
            )
        else:
            found += store.seals_of(connection, lane)
    return found


def _evidence(artifacts: ArtifactStore, run: Run, seals: list[Seal]) -> run_pb2.Evidence:
    evidence = run_pb2.Evidence(
        format=FORMAT,
        run_id=run.run_id,
        manifest=_stored_ref(artifacts, "manifest.json", run.manifest_digest),
        readiness=_stored_ref(artifacts, "readiness.json", run.readiness_digest),
        artifacts=artifacts.read_record(run.readiness_digest, run_pb2.Readiness).files,
        sealed_at=clock.stamp(),
    )
    manifest = artifacts.read_record(run.manifest_digest, run_pb2.Manifest)
    if manifest.HasField("cohort_boundary"):
        evidence.artifacts.append(manifest.cohort_boundary)
    for seal in seals:
        evidence.bundles.append(seal.bundle)
        evidence.judgments.extend(seal.judgments)
        evidence.artifacts.extend(seal.artifacts)
    return evidence


async def seal_run(peers: Peers, run_id: str, early_stop: run_pb2.EarlyStop | None) -> None:
    run, seals = await peers.database.read(
        lambda connection: (store.get_run(connection, run_id), _seals(connection, peers.artifacts, run_id))
    )
    evidence = await asyncio.to_thread(_evidence, peers.artifacts, run, seals)
    if early_stop:
        evidence.early_stop.CopyFrom(early_stop)
    run.evidence_digest = await asyncio.to_thread(peers.artifacts.put_record, evidence)
    run.status = RUN_STATUS_SEALED
    run.sealed_at.CopyFrom(evidence.sealed_at)
    run.spending.CopyFrom(total_spending(seal.spending for seal in seals))
    for count in ("passed", "failed", "invalid"):
        setattr(run.tally, count, sum(getattr(seal.tally, count) for seal in seals))

    def seal(connection: sa.Connection) -> None:
        if store.get_run(connection, run_id).status != RUN_STATUS_SEALED:
            store.save_run(connection, run)

    await peers.database.write(seal)
