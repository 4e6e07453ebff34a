"""Freezes a request as a run: checks readiness, uploads the suite, and has the dispatcher plan the trials."""

import importlib.metadata
import platform
import shutil
import subprocess
from pathlib import Path

from counterfoil import clock
from counterfoil.errors import InputError
from counterfoil.identity import random_id
from counterfoil.project.evaluation import save_evaluation_source
from counterfoil.project.participants import participant_of, reviewers_of, skills_of
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.dispatcher_pb2 import CreateRunRequest, Run
from counterfoil.v1.ledger_pb2 import Authorization, Reuse
from counterfoil.v1.run_pb2 import Participant, Provenance, ReadinessCheck, RunSpec, Scorer
from counterfoil.v1.run_terms import FULL, PROFILES
from counterfoil.worker.gate.settle import check_baseline_before, find_baseline, freeze_gate
from counterfoil.worker.readiness.run_checks import check_readiness
from counterfoil.worker.requests import RunRequest
from counterfoil.worker.semantic_judge.scorer import semantic_scorer

# Those that decide what is sent, decoded or stored.
_DEPENDENCIES = ("aiohttp", "av", "grpcio", "httpx", "pillow", "protobuf", "pydantic", "pyyaml", "sqlalchemy")


def commit_of(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    asked = subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=False
    )
    return asked.stdout.strip() if asked.returncode == 0 else None


def _provenance(request: RunRequest) -> Provenance:
    # Git is never run in a folder that was submitted, since a repository's settings can name programs.
    commit = (request.order.source_commit or None) if request.order else commit_of(request.project.root)
    return Provenance(
        counterfoil_version=importlib.metadata.version("counterfoil"),
        python_version=platform.python_version(),
        dependency_versions={name: importlib.metadata.version(name) for name in _DEPENDENCIES},
        source_commit=commit,
    )


def _require_ready(checks: list[ReadinessCheck]) -> None:
    """A broken input costs its own samples. Anything else would cost an agent all of them."""
    blocked = [check for check in checks if check.status == "BLOCKED" and check.name != "inputs"]
    if blocked:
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


def give_budget(connection: Connection, request: RunRequest, key: str) -> str:
    """Gives the subject of its authorization. Empty if the run has no budget of its own."""
    if request.budget_micros is None or request.options["dry_run"]:
        return ""
    # The run has no id yet, and a list of balances has to say which one this is.
    subject = f"run:{request.suite_id} {clock.now():%Y-%m-%d %H:%M} {key}"
    participants = [Participant(agent_id=each) for each in request.agent_ids]
    spec = RunSpec(participants=participants, currency=request.project.config.currency)
    set_budget(connection, subject, spec, request.budget_micros, request.options["by"])
    return subject


def _spec_of(connection: Connection, request: RunRequest, isolation: str) -> RunSpec:
    project, suite, options, home = request.project, request.suite, request.options, connection.home.root
    for agent_id in request.agent_ids:
        skills_of(project, agent_id, home).upload(connection.artifacts)
    return RunSpec(
        project=connection.project,
        suite_id=request.suite_id,
        suite_digest=suite.upload(connection.artifacts),
        config_digest=connection.artifacts.put(project.config_bytes),
        setup_digest=connection.artifacts.put(project.setup.to_bytes()),
        currency=project.config.currency,
        participants=[participant_of(project, each, home) for each in request.agent_ids],
        reviewers=reviewers_of(project),
        repetitions=options["repeat"],
        execution_mode=options["mode"],
        evaluation_profile=options["profile"],
        isolation=isolation,
        turn_timeout_seconds=options["timeout"],
        idle_timeout_seconds=options["idle_timeout"],
        kind=request.kind,
        parent_run_id=request.parent_run_id,
        allotted=options["allot"],
        golden=options["golden"],
        concurrency=options["concurrency"] or 0,
        scorer=Scorer(semantic=semantic_scorer(project) if suite.has_shadow else None),
        key_sources=project.providers.key_variables(),
    )


def create_run(connection: Connection, request: RunRequest, reuse: Reuse | None, binding_id: str = "") -> Run:
    """Readiness tries the binding's keys. A dry run has none."""
    project, suite, options = request.project, request.suite, request.options
    readiness = check_readiness(
        connection,
        project,
        suite,
        agent_ids=request.agent_ids,
        case_ids=suite.registry.with_dependencies(request.case_ids),
        mode=options["mode"],
        binding_id=binding_id,
        thorough=PROFILES.get(options["profile"]) == FULL,
        golden=options["golden"],
        offline=request.offline,
    )
    if suite.registry.is_open and not options["dry_run"]:
        _require_ready(readiness.checks)
    spec = _spec_of(connection, request, readiness.isolation)
    if reuse:
        spec.reuse.CopyFrom(reuse)
    order = request.order
    baseline_digest, baseline_run_id = (
        (order.baseline_digest, order.baseline_run_id) if order else find_baseline(connection, suite, options)
    )
    freeze_gate(project, suite, spec, options, baseline_digest)
    creation = CreateRunRequest(
        key=order.key if order else options["idempotency_key"] or random_id("key"),
        traceparent=request.traceparent,
        reason=options["reason"],
        baseline_run_id=baseline_run_id,
        spec=spec,
        case_ids=request.case_ids,
        provenance=_provenance(request),
        owner=options["owner"],
        trigger=request.trigger,
        dry_run=options["dry_run"],
        checks=readiness.checks,
        readiness_files=readiness.files,
        preparation_seconds=readiness.seconds,
    )
    check_baseline_before(connection, creation)
    creation.budget_subject = (
        order.budget_subject if order else give_budget(connection, request, creation.key)
    )
    run = connection.dispatcher.CreateRun(creation).run
    if suite.registry.is_open and not order:
        save_evaluation_source(connection.home, run.run_id, suite)
    return run
