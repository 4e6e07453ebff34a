"""A run goes on only with the very bytes that it was frozen with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from counterfoil.artifacts.trees import Folder
from counterfoil.errors import Conflict, InputError
from counterfoil.home import CONFIG_FILE
from counterfoil.project.agent_secrets import check_no_keys, read_secrets
from counterfoil.project.evaluation import evaluation_of_run
from counterfoil.project.isolation import agents_sandbox_problem, check_mounts
from counterfoil.project.load import Project
from counterfoil.project.participants import participant_of, reviewer_of, skills_of
from counterfoil.providers.config import COMPATIBLE
from counterfoil.providers.model_endpoints import built_in_profile
from counterfoil.providers.profile import builtin_profiles
from counterfoil.providers.setup import Setup
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.runner.launchers.process import KEYS_ONLY, SANDBOX
from counterfoil.runner.sandbox.hidden import HiddenPaths
from counterfoil.v1.artifacts_pb2 import Tree
from counterfoil.v1.dispatcher_pb2 import (
    RUN_STATUS_NOT_STARTED,
    RUN_STATUS_PLANNED,
    RUN_STATUS_QUEUED,
    RUN_STATUS_RUNNING,
    RUN_STATUS_SEALED,
    Run,
)
from counterfoil.v1.ledger_pb2 import UnfreezeRequest
from counterfoil.v1.queue_pb2 import ReopenRunRequest
from counterfoil.v1.run_pb2 import Manifest, Participant, RunSpec
from counterfoil.v1.run_terms import OPEN
from counterfoil.worker.create_run import set_budget
from counterfoil.worker.gate.settle import check_baseline

_WHY_NOT = {
    RUN_STATUS_SEALED: "is sealed, and is never started again",
    RUN_STATUS_PLANNED: "is a dry run",
    RUN_STATUS_RUNNING: "is still running, under another command",
    RUN_STATUS_QUEUED: "waits for a worker already",
}


@dataclass(frozen=True)
class ResumeRequest:
    project: Project
    run: Run
    manifest: Manifest
    agent_ids: list[str]
    suite_id: str
    # A new total for an evaluation's run, and who gives it.
    budget_micros: int | None = None
    by: str | None = None

    @property
    def offline(self) -> bool:
        return self.manifest.spec.reuse.offline


def _changes_of(connection: Connection, project: Project, frozen: Participant) -> Iterator[str]:
    agent_id, home = frozen.agent_id, connection.home.root
    known = agent_id in project.config.agents
    now = participant_of(project, agent_id, home) if known else Participant()
    if now == frozen:
        return
    yield f'agent "{agent_id}" ({" ".join(frozen.arguments) or frozen.model})'
    if known:
        before, after = ({(ref.relative_path, ref.digest) for ref in each.scripts} for each in (frozen, now))
        yield from sorted({path for path, _ in before ^ after} - set(frozen.arguments))
        tree = (
            connection.artifacts.read_record(frozen.skills_digest, Tree) if frozen.skills_digest else Tree()
        )
        for path in skills_of(project, agent_id, home).changed_since(tree):
            yield f'{path}, in the skills of agent "{agent_id}"'


def _check_isolation(project: Project, run: Run, spec: RunSpec, home: Path) -> None:
    """A run keeps the level that it began with."""
    check_mounts(project.loaded, run.agent_ids, HiddenPaths(project.root, home))
    if spec.isolation == KEYS_ONLY:
        if project.config.isolation == SANDBOX:
            cause = f"run {run.run_id} began at keys_only, and keeps that level. Start a new run."
            raise project.loaded.error(("isolation",), cause)
    # A pod tries its own confinement before its first turn.
    elif not project.config.kubernetes and (
        fault := agents_sandbox_problem(project.config, run.agent_ids, project.root, home)
    ):
        raise Conflict(
            f"Run {run.run_id} cannot go on: its isolation is sandbox, and now {fault}.\n"
            "Mend that, or start a new run."
        )


def prices_or_profiles_changed(project: Project, frozen: Setup) -> bool:
    """Built-in profiles and list prices change with Counterfoil, which must not keep a run from resuming."""
    built_in = {
        name: built_in_profile(name, provider)
        for name, provider in project.config.providers.items()
        if provider.profile in builtin_profiles() and provider.profile != COMPATIBLE
    }
    return (
        frozen.with_profiles(built_in).without_catalogue().to_bytes()
        != project.setup.without_catalogue().to_bytes()
    )


def _changes(connection: Connection, project: Project, files: Folder, spec: RunSpec) -> Iterator[str]:
    for frozen in connection.artifacts.read_record(spec.suite_digest, Tree).files:
        if not files.exists(frozen.relative_path) or files.ref(frozen.relative_path).digest != frozen.digest:
            yield frozen.relative_path
    frozen_setup = Setup.from_bytes(connection.artifacts.read(spec.setup_digest))
    # An operator's are not the project's to put back, and each purchase records its own price.
    if not project.operator and prices_or_profiles_changed(project, frozen_setup):
        yield f"the profiles or prices in {CONFIG_FILE}"
    config = project.config
    for each in spec.participants:
        yield from _changes_of(connection, project, each)
    for reviewer in spec.reviewers:
        if reviewer.name not in config.reviewers or reviewer_of(project, reviewer.name) != reviewer:
            yield f'reviewer "{reviewer.name}"'


def renew_consent(connection: Connection, run: Run, budget_micros: int | None, by: str | None) -> None:
    """Whoever resumes a run of open cases has seen why it paused, and may give it another budget."""
    if not run.manifest_digest:
        if budget_micros is not None:
            raise InputError(f"Run {run.run_id} has not started. For another budget, submit it anew.")
        return
    manifest = connection.manifest_of(run)
    if not manifest.budget_subject:
        if budget_micros is not None:
            raise InputError(f"Run {run.run_id} is of a suite. Raise its caps with: counterfoil authorize")
        return
    if budget_micros is not None:
        set_budget(connection, manifest.budget_subject, manifest.spec, budget_micros, by)
    freezes = ledger.open_freezes(connection)
    if run.pause_reason and (own := [each.id for each in freezes if each.run_id == run.run_id]):
        decision = ledger.new_decision(by, f"Resumed after the pause: {run.pause_reason}")
        connection.ledger.Unfreeze(UnfreezeRequest(decision=decision, freeze_ids=own))


def reopen(connection: Connection, request: ResumeRequest) -> None:
    """For this command to drive."""
    renew_consent(connection, request.run, request.budget_micros, request.by)
    if request.run.HasField("queue"):
        connection.queue.ReopenRun(ReopenRunRequest(run_id=request.run.run_id))


def resumable_run(connection: Connection, run_id: str) -> Run:
    run = connection.get_run(run_id)
    if run.status in _WHY_NOT:
        raise Conflict(f"Run {run.run_id} {_WHY_NOT[run.status]}.")
    if run.status == RUN_STATUS_NOT_STARTED and not run.queue.on_deployment:
        raise Conflict(f"Run {run.run_id} never started, and bought nothing. Start a new one.")
    return run


def checked_resume(connection: Connection, run: Run, project: Project, files: Folder) -> ResumeRequest:
    """`files` are the suite's."""
    manifest, agent_ids = connection.manifest_of(run), list(run.agent_ids)
    check_baseline(connection, manifest)
    if changed := list(_changes(connection, project, files, manifest.spec)):
        listed = "".join(f"\n  {each}" for each in changed)
        raise Conflict(
            f"Run {run.run_id} cannot go on, because these have changed since it started:{listed}\n"
            "Put them back, or start a new run."
        )
    check_no_keys(project.loaded, project.providers)
    read_secrets(project.loaded, agent_ids)
    _check_isolation(project, run, manifest.spec, connection.home.root)
    return ResumeRequest(project, run, manifest, agent_ids, run.suite_id)


def resume_request(
    connection: Connection, run: Run, budget_micros: int | None, by: str | None
) -> ResumeRequest:
    """With the project as it is on this machine."""
    connection = connection.in_project(run.project)
    if run.evaluation_profile == OPEN:
        project, suite = evaluation_of_run(connection.home, run.run_id, connection.manifest_of(run).spec)
        files = suite.files
    else:
        project = Project.nearest()
        files = Folder(project.root)
    return replace(checked_resume(connection, run, project, files), budget_micros=budget_micros, by=by)
