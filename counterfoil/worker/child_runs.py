"""Describes a run that has a parent, and asks what it would run."""

from counterfoil.project.load import LocalSuite, Project
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import kinds
from counterfoil.v1.dispatcher_pb2 import GetRunRequest, LanePreview, PreviewRerunRequest
from counterfoil.v1.run_pb2 import Manifest, Participant, RunSpec
from counterfoil.worker.create_run import RunOptions, upload_suite


def rerun_options(connection: Connection, run_id: str, kind: str) -> tuple[RunSpec, RunOptions]:
    """The parent's specification, and its own settings. A part of a run is never a full evaluation."""
    parent = connection.dispatcher.GetRun(GetRunRequest(run_id=run_id)).run
    manifest = connection.artifacts.read_record(parent.manifest_digest, Manifest)
    spec = manifest.spec
    return spec, RunOptions(
        repetitions=spec.repetitions,
        mode=spec.execution_mode,
        profile=kinds.LIVE_DIAGNOSTIC if kind in kinds.PARTIAL_KINDS else spec.evaluation_profile,
        trigger=kinds.RERUN_FAILED if kind == kinds.RERUN_FAILED else "manual",
        owner=manifest.owner,
        turn_timeout_seconds=spec.turn_timeout_seconds,
        idle_timeout_seconds=spec.idle_timeout_seconds,
        kind=kind,
        parent_run_id=parent.run_id,
    )


def preview(
    connection: Connection, project: Project, suite: LocalSuite, options: RunOptions
) -> list[LanePreview]:
    spec = RunSpec(
        suite_id=suite.registry.suite_id,
        suite_digest=upload_suite(connection, suite),
        config_digest=connection.artifacts.put(project.config_bytes),
        participants=[Participant(agent_id=each) for each in options.agent_ids],
        kind=options.kind,
        parent_run_id=options.parent_run_id,
        allotted=options.allotted,
        golden=options.golden,
    )
    request = PreviewRerunRequest(spec=spec, case_ids=options.case_ids)
    return list(connection.dispatcher.PreviewRerun(request).lanes)
