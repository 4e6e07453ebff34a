"""Turns a file or an earlier run, and the options, into a checked request for `execute`.

What is wrong with the files or the options is said here, before anything is started.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from counterfoil.errors import InputError, KeyMissing, NothingLeft
from counterfoil.formats.provider_setup import retired_models
from counterfoil.money import parse_option
from counterfoil.project.agent_secrets import read_secrets
from counterfoil.project.evaluation import check_agents, evaluation_of_run
from counterfoil.project.impossible_cases import check_passable
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.operator import Operator
from counterfoil.project.submitted import check_self_contained
from counterfoil.rpc.connection import Connection
from counterfoil.tenancy import parse_project
from counterfoil.v1 import run_terms
from counterfoil.v1.dispatcher_pb2 import LanePreview, PreviewRerunRequest
from counterfoil.v1.queue_pb2 import RunOrder
from counterfoil.v1.run_pb2 import Manifest, Participant, RunSpec
from counterfoil.worker.gate.settle import requested_policy
from counterfoil.worker.listener import Listener
from counterfoil.worker.options import (
    EvaluationOptions,
    RepairOptions,
    RerunOptions,
    RunOptions,
    SuiteOptions,
    read_options,
)

Load = Callable[[Operator | None], tuple[Project, LocalSuite]]


@dataclass(frozen=True)
class RunRequest:
    project: Project
    suite: LocalSuite
    options: RunOptions
    agent_ids: list[str]
    # In a run with a parent, none means whatever is left.
    case_ids: list[str]
    kind: str = run_terms.ORIGINAL
    parent_run_id: str = ""
    # In a run with a parent: what each lane will run and buy.
    lanes: Sequence[LanePreview] = ()
    # In a worker: what was settled when the run was queued, and the trace that it joins.
    order: RunOrder | None = None
    traceparent: str = ""

    @property
    def suite_id(self) -> str:
        return self.suite.registry.suite_id

    @property
    def budget_micros(self) -> int | None:
        micros = parse_option("--budget", self.options["budget"])
        return 0 if micros is None and self.offline and self.suite.registry.is_open else micros

    @property
    def offline(self) -> bool:
        return self.options["offline"]

    @property
    def trigger(self) -> str:
        return run_terms.RERUN_FAILED if self.kind == run_terms.RERUN_FAILED else self.options["trigger"]


def load_with_keys(
    operator: Operator | None, load: Load, given: Mapping[str, Any]
) -> tuple[Project, LocalSuite]:
    """With this command's own keys if it has them all and stays attached, or else with an operator's."""
    if operator and not given.get("detach"):
        with suppress(KeyMissing):
            project, suite = load(None)
            if not given.get("offline"):
                project.providers.read_keys()
            # An evaluation that names no provider takes those whose keys are set.
            if (
                project.config.providers
                or not suite.registry.is_open
                or ("providers",) in project.loaded.lines
            ):
                return project, suite
    return load(operator)


def connection_for(connection: Connection, request: RunRequest) -> Connection:
    """In the project that the run is to belong to."""
    if request.parent_run_id:
        return connection.in_project(connection.get_run(request.parent_run_id).project)
    if (named := request.options["project"]) is not None:
        return connection.pinned_to(parse_project(named, "project"))
    return connection.in_project(request.project.name)


def warn_of_retired_models(project: Project, listener: Listener) -> None:
    for notice in retired_models(project.config, project.setup):
        listener.on_warning(notice)


def _check_reuse(options: RunOptions) -> None:
    if options["reuse"] is None:
        if options["offline"]:
            raise InputError("--offline needs a run to answer from. Add: --reuse last")
    elif run_terms.PROFILES.get(options["profile"]) == run_terms.FULL:
        raise InputError(
            f"The {run_terms.FULL} profile needs every answer afresh from its provider. Leave out --reuse, "
            f"or use --profile {run_terms.LIVE_DIAGNOSTIC}."
        )


def checked(request: RunRequest) -> RunRequest:
    project, is_dry = request.project, request.options["dry_run"]
    requested_policy(request.options)
    _check_reuse(request.options)
    if project.operator:
        check_self_contained(project, request.suite_id, request.agent_ids)
    project.check_commands(request.agent_ids)
    if request.budget_micros is None and request.suite.registry.is_open and not is_dry:
        raise InputError(
            "Say how much this run may spend, as in: --budget 5\nTo see what it can cost, add: --dry-run"
        )
    if not (is_dry or request.offline):
        project.providers.read_keys()
    if not is_dry:
        read_secrets(project.loaded, request.agent_ids)
    return request


def evaluation_request(project: Project, suite: LocalSuite, given: EvaluationOptions) -> RunRequest:
    options, registry = read_options(EvaluationOptions, given), suite.registry
    # An ordinary agent prints nothing while it waits for a video, so silence ends no turn.
    options["timeout"] = options["idle_timeout"] = (
        registry.limits(next(iter(registry.workflows))).minutes * 60
    )
    agent_ids = project.agent_ids(options["agents"])
    case_ids = registry.with_dependencies(options["cases"])[: options["limit"]]
    check_agents(project, registry, agent_ids, case_ids)
    return checked(RunRequest(project, suite, options, agent_ids, case_ids))


def load_suite(suite_name: str, operator: Operator | None) -> tuple[Project, LocalSuite]:
    """`suite_name` is a suite's id in the nearest project, or the path of its file."""
    project = Project.nearest(suite_name, operator)
    return project, project.suite(suite_name)


def suite_request(project: Project, suite: LocalSuite, given: SuiteOptions) -> RunRequest:
    options = read_options(SuiteOptions, given)
    agent_ids, case_ids = (
        project.agent_ids(options["agents"]),
        suite.registry.with_dependencies(options["cases"]),
    )
    buying = {case_id: suite.expected[case_id] for case_id, *_ in suite.registry.purchases(case_ids)}
    check_passable(suite.registry, buying)
    return checked(RunRequest(project, suite, options, agent_ids, case_ids))


def _inherit(options: RunOptions, given: Mapping[str, Any], parent: Manifest, kind: str) -> None:
    """What is not given is as it was in the parent, but a part of a run is never a full evaluation."""
    spec = parent.spec
    options["repeat"] = spec.repetitions
    options["timeout"], options["idle_timeout"] = spec.turn_timeout_seconds, spec.idle_timeout_seconds
    options["owner"] = given.get("owner") or parent.owner
    options["mode"] = given.get("mode") or spec.execution_mode
    is_diagnostic = kind in run_terms.PARTIAL_KINDS or given.get("mode") == run_terms.HOST_CONTROLLED
    options["profile"] = given.get("profile") or (
        run_terms.LIVE_DIAGNOSTIC if is_diagnostic else spec.evaluation_profile
    )
    if spec.evaluation_profile == run_terms.OPEN:
        options["concurrency"] = spec.concurrency


def _project_of_parent(
    connection: Connection, parent: Manifest, options: RunOptions, kind: str
) -> tuple[Project, LocalSuite]:
    operator = Operator.of(connection)
    if parent.spec.evaluation_profile != run_terms.OPEN:
        if options["budget"] is not None:
            raise InputError("--budget is for an evaluation's run. A suite's caps are set by `authorize`.")
        return load_with_keys(operator, partial(load_suite, parent.spec.suite_id), options)
    load = partial(evaluation_of_run, connection.home, parent.run_id, parent.spec)
    project, suite = load_with_keys(operator, load, options)
    if kind != run_terms.RERUN_FAILED or (options["budget"] is None and not options["dry_run"]):
        raise InputError(
            "An evaluation's trials are run again from their start, on a budget of their own: "
            f"counterfoil rerun-failed {parent.run_id} --budget AMOUNT{connection.flags}"
        )
    check_agents(project, suite.registry, project.agent_ids(options["agents"]), list(suite.registry.cases))
    return project, suite


def _preview(connection: Connection, request: RunRequest) -> list[LanePreview]:
    spec = RunSpec(
        suite_id=request.suite_id,
        suite_digest=request.suite.upload(connection.artifacts),
        config_digest=connection.artifacts.put(request.project.config_bytes),
        participants=[Participant(agent_id=each) for each in request.agent_ids],
        kind=request.kind,
        parent_run_id=request.parent_run_id,
        allotted=request.options["allot"],
        golden=request.options["golden"],
    )
    wanted = PreviewRerunRequest(spec=spec, case_ids=request.case_ids)
    return list(connection.dispatcher.PreviewRerun(wanted).lanes)


def child_request(
    connection: Connection, parent_run_id: str, given: RepairOptions | RerunOptions, *, is_repair: bool
) -> RunRequest:
    """For a repair, or for a rerun of the trials that did not pass. Raises NothingLeft."""
    options = read_options(RepairOptions if is_repair else RerunOptions, given)
    kind = options["kind"] if is_repair else run_terms.RERUN_FAILED
    parent = connection.manifest_of(connection.get_run(parent_run_id))
    connection = connection.in_project(parent.spec.project)
    _inherit(options, given, parent, kind)
    project, suite = _project_of_parent(connection, parent, options, kind)
    request = RunRequest(project, suite, options, options["agents"], options["cases"], kind, parent.run_id)
    if not (lanes := _preview(connection, request)):
        raise NothingLeft(f"Nothing is left to run of {parent.run_id}.")
    agent_ids = project.agent_ids(sorted({lane.agent_id for lane in lanes}))
    return checked(replace(request, agent_ids=agent_ids, lanes=lanes))
