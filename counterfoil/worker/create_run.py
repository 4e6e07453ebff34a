"""Uploads a suite and describes the run that is wanted of it."""

import importlib.metadata
import platform
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil import clock
from counterfoil.artifacts.trees import tree_of
from counterfoil.errors import InputError
from counterfoil.identity import random_id, record_to_json
from counterfoil.project.agent_secrets import read_secrets
from counterfoil.project.evaluation import save_evaluation_path
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.participants import participant_of, reviewer_of, skills_of
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.dispatcher_pb2 import CreateRunRequest, Run
from counterfoil.v1.kinds import FULL, ORIGINAL, PROFILES
from counterfoil.v1.ledger_pb2 import Authorization
from counterfoil.v1.run_pb2 import Provenance, ReadinessCheck, RunSpec, Scorer
from counterfoil.worker.gate import settle
from counterfoil.worker.readiness import check_readiness
from counterfoil.worker.semantic_judge.scorer import semantic_scorer

__all__ = ["RunOptions", "create_run", "reviewer_of", "upload_suite"]

# Those that decide what is sent, decoded or stored.
_DEPENDENCIES = ("aiohttp", "av", "grpcio", "httpx", "pillow", "protobuf", "pydantic", "pyyaml", "sqlalchemy")


@dataclass(frozen=True)
class RunOptions:
    # Empty: all of them.
    agent_ids: list[str] = field(default_factory=list)
    case_ids: list[str] = field(default_factory=list)
    repetitions: int = 1
    mode: str = "agent_native"
    profile: str = "live_diagnostic"
    trigger: str = "manual"
    owner: str = "eval@localhost"
    turn_timeout_seconds: float = 900
    idle_timeout_seconds: float = 300
    dry_run: bool = False
    # These three are for open cases. The budget is this run's own consent, and 0 is the file's concurrency.
    budget_micros: int | None = None
    decided_by: str | None = None
    concurrency: int = 0
    # Start though the authorization may fall short.
    partial: bool = False
    gate: settle.GateRequest = field(default_factory=settle.GateRequest)
    # A repeat with the same key gives the same run.
    key: str = field(default_factory=lambda: random_id("key"))
    # The rest are for a run with a parent.
    kind: str = ORIGINAL
    parent_run_id: str = ""
    reason: str = ""
    allotted: dict[str, int] = field(default_factory=dict)
    golden: bool = False


def _commit_of(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    asked = subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=False
    )
    return asked.stdout.strip() if asked.returncode == 0 else None


def _provenance(project: Project) -> Provenance:
    return Provenance(
        counterfoil_version=importlib.metadata.version("counterfoil"),
        python_version=platform.python_version(),
        dependency_versions={name: importlib.metadata.version(name) for name in _DEPENDENCIES},
        source_commit=_commit_of(project.root),
    )


def upload_suite(connection: Connection, suite: LocalSuite) -> str:
    tree = tree_of(suite.files.ref(path) for path in sorted(suite.files.used))
    connection.artifacts.put_missing(tree.files, suite.files.open)
    return connection.artifacts.put(record_to_json(tree))


def _require_ready(checks: list[ReadinessCheck], options: RunOptions) -> None:
    """A broken input costs its own samples. Anything else would cost an agent all of them."""
    blocked = [check for check in checks if check.status == "BLOCKED" and check.name != "inputs"]
    if blocked and not options.dry_run:
        causes = dict.fromkeys(f"{check.detail} {check.remedy}".strip() for check in blocked)
        raise InputError("\n".join([*causes, "Nothing was bought."]))


def set_budget(connection: Connection, subject: str, spec: RunSpec, micros: int, by: str | None) -> None:
    """A run's own consent. Its agents have no shares of it."""
    consent = Authorization(
        subject=subject,
        participants=[each.agent_id for each in spec.participants],
        currency=spec.currency,
        total_micros=micros,
        per_agent_micros=micros,
    )
    ledger.authorize(connection, consent, ledger.new_decision(by))


def create_run(
    connection: Connection, project: Project, suite: LocalSuite, options: RunOptions, binding_id: str = ""
) -> Run:
    """Readiness tries the binding's keys. A dry run has none."""
    agent_ids, home = project.agent_ids(options.agent_ids), connection.home.root
    if not options.dry_run:
        read_secrets(project.loaded, agent_ids)
    findings = check_readiness(
        connection,
        project,
        suite,
        agent_ids=agent_ids,
        case_ids=suite.registry.with_dependencies(options.case_ids),
        mode=options.mode,
        binding_id=binding_id,
        thorough=PROFILES.get(options.profile) == FULL,
        golden=options.golden,
    )
    if suite.registry.is_open:
        _require_ready(findings.checks, options)
    for agent_id in agent_ids:
        skills_of(project, agent_id, home).upload(connection.artifacts)
    spec = RunSpec(
        suite_id=suite.registry.suite_id,
        suite_digest=upload_suite(connection, suite),
        config_digest=connection.artifacts.put(project.config_bytes),
        setup_digest=connection.artifacts.put(project.setup.to_bytes()),
        currency=project.config.currency,
        participants=[participant_of(project, each, home) for each in agent_ids],
        reviewers=[reviewer_of(project, name) for name in project.config.reviewers],
        repetitions=options.repetitions,
        execution_mode=options.mode,
        evaluation_profile=options.profile,
        isolation=findings.isolation,
        turn_timeout_seconds=options.turn_timeout_seconds,
        idle_timeout_seconds=options.idle_timeout_seconds,
        kind=options.kind,
        parent_run_id=options.parent_run_id,
        allotted=options.allotted,
        golden=options.golden,
        concurrency=options.concurrency,
        scorer=Scorer(semantic=semantic_scorer(project) if suite.has_shadow else None),
        key_sources=project.providers.key_variables(),
    )
    baseline_run_id = settle.freeze(connection, project, suite, spec, options.gate, options.trigger)
    request = CreateRunRequest(
        key=options.key,
        reason=options.reason,
        baseline_run_id=baseline_run_id,
        spec=spec,
        case_ids=options.case_ids,
        provenance=_provenance(project),
        owner=options.owner,
        trigger=options.trigger,
        dry_run=options.dry_run,
        checks=findings.checks,
        readiness_files=findings.files,
        preparation_seconds=findings.seconds,
    )
    settle.check_baseline_before(connection, request)
    if options.budget_micros is not None and not options.dry_run:
        # The run has no id yet, and a list of balances has to say which one this is.
        request.budget_subject = f"run:{spec.suite_id} {clock.now():%Y-%m-%d %H:%M} {options.key}"
        set_budget(connection, request.budget_subject, spec, options.budget_micros, options.decided_by)
    run = connection.dispatcher.CreateRun(request).run
    if suite.registry.is_open:
        save_evaluation_path(connection.home, run.run_id, project, spec.suite_id)
    return run
