"""Starts, resumes, finds, judges again and compares runs."""

import builtins
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

from counterfoil.api.connector import Connector
from counterfoil.api.inline_evaluation import inline_evaluation
from counterfoil.api.results import ComparisonResult, NotComparable, RunResult
from counterfoil.api.run_reference import RunRef, run_id_of
from counterfoil.artifacts.trees import StoredTree
from counterfoil.errors import Conflict, InputError, NotFound, RunInterrupted, RunStopped, Unavailable
from counterfoil.identity import record_to_dict
from counterfoil.money import parse_option
from counterfoil.project.evaluation import is_evaluation_file, load_evaluation, offline_providers
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.operator import Operator
from counterfoil.reports import layout, stats
from counterfoil.reports.breakdown import TrialVerdict, pass_rates_by
from counterfoil.reports.folder import RunFolder, load_run_files, read_run
from counterfoil.reports.gate import GatePolicy, counts_as, decide, rating_scales
from counterfoil.reports.measurements import chain_verdict, measurement_of
from counterfoil.reports.verify import FolderProblem, ProblemKind, gate_mismatch, inspect_run
from counterfoil.reports.views import listed_run
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.rpc.paging import pages
from counterfoil.rpc.runs import refresh_figures
from counterfoil.suites.sample_sheet import SampleSheet
from counterfoil.v1.comparison_pb2 import CompareRequest
from counterfoil.v1.dispatcher_pb2 import ListRunsRequest, Run
from counterfoil.v1.run_pb2 import RunSpec
from counterfoil.v1.run_terms import AGENT_NATIVE
from counterfoil.worker.dry_run import dry_run
from counterfoil.worker.execute import execute
from counterfoil.worker.follow import cancel, wait_for_end, with_advice
from counterfoil.worker.gate.settle import comparison_fault, settle_gate
from counterfoil.worker.options import (
    EvaluationOptions,
    GateOptions,
    RepairOptions,
    RerunOptions,
    ResumeOptions,
    SuiteOptions,
    read_options,
)
from counterfoil.worker.queue.submit import resume_here, resume_on_deployment, submit
from counterfoil.worker.readiness.run_checks import check_suites
from counterfoil.worker.rejudge import rejudge
from counterfoil.worker.requests import (
    Load,
    RunRequest,
    child_request,
    evaluation_request,
    load_suite,
    load_with_keys,
    suite_request,
    warn_of_retired_models,
)
from counterfoil.worker.resume import resumable_run, resume_request
from counterfoil.worker.run_folders import (
    EXPORT_NEEDS,
    export_run,
    folder_of,
    local_folder,
    named_folder,
    read_verified_run,
)

_PAGE_SIZE = 200


class Runs:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def evaluate(
        self, evaluation: str | os.PathLike[str] | Mapping[str, Any], **options: Unpack[EvaluationOptions]
    ) -> RunResult:
        """As `counterfoil eval`. `evaluation` is an evaluation file, or a dict with the same keys."""
        providers = offline_providers() if options.get("offline") else None
        if not isinstance(evaluation, Mapping):
            load = partial(load_evaluation, Path(evaluation), providers)
            return self._start(evaluation_request(*self._load(load, options), options))
        with inline_evaluation(evaluation, providers) as load_inline:
            return self._start(evaluation_request(*self._load(load_inline, options), options))

    def start(self, suite: str | os.PathLike[str], **options: Unpack[SuiteOptions]) -> RunResult:
        """As `counterfoil run`. `suite` is an id in the nearest project, or the path of a suite's file."""
        return self._start(
            suite_request(*self._load(partial(load_suite, os.fspath(suite)), options), options)
        )

    def resume(self, run: RunRef, **options: Unpack[ResumeOptions]) -> RunResult:
        """Goes on with an interrupted, cancelled or paused run. Nothing is bought again."""
        given, listener = read_options(ResumeOptions, options), self._connector.listener
        budget_micros = parse_option("--budget", given["budget"])
        with self._connector.connect() as connection:
            found = resumable_run(connection, run_id_of(run))
            if found.queue.on_deployment:
                queued = resume_on_deployment(connection, found, budget_micros, given["by"])
                return self._after_queueing(connection, queued, detach=given["detach"])
            request = resume_request(connection, found, budget_micros, given["by"])
            if given["detach"]:
                return RunResult.of_detached(resume_here(connection, request, listener))
            return RunResult.of_folder(*execute(connection, request, listener))

    def watch(self, run: RunRef) -> RunResult:
        """Waits for a run that a worker or another command drives, and ends as if it were started here."""
        with self._connector.connect(*EXPORT_NEEDS) as connection:
            found = connection.get_run(run_id_of(run))
            try:
                return self._result_of(connection, found)
            except KeyboardInterrupt:
                command = f"counterfoil cancel {found.run_id}{connection.flags}"
                stopped = RunStopped(f"Run {found.run_id} goes on. Stop it with: {command}")
                stopped.run_id = found.run_id
                raise stopped from None

    def cancel(self, run: RunRef, *, by: str | None = None) -> dict[str, Any]:
        """Stops a run and its spending, whoever drives it. It can be resumed. Gives its entry in `list`."""
        with self._connector.connect(*EXPORT_NEEDS) as connection:
            stopped = cancel(connection, run_id_of(run), by)
            refresh_figures(connection, [stopped])
            return listed_run(stopped).model_dump()

    def repair(self, run: RunRef, **options: Unpack[RepairOptions]) -> RunResult:
        """Runs what is left of a run, as a new one. Raises NothingLeft if there is nothing."""
        with self._connector.connect() as connection:
            return self._execute(
                connection, child_request(connection, run_id_of(run), options, is_repair=True)
            )

    def rerun_failed(self, run: RunRef, **options: Unpack[RerunOptions]) -> RunResult:
        """Runs the trials that did not pass from their start, as a new run. Raises NothingLeft if all did."""
        with self._connector.connect() as connection:
            return self._execute(
                connection, child_request(connection, run_id_of(run), options, is_repair=False)
            )

    def _load(self, load: Load, options: Mapping[str, Any]) -> tuple[Project, LocalSuite]:
        # A mistake in a file need not wait for a home's services.
        if not self._connector.target.server:
            return load(None)
        with self._connector.connect() as connection:
            return load_with_keys(Operator.of(connection), load, options)

    def _start(self, request: RunRequest) -> RunResult:
        with self._connector.connect() as connection:
            return self._execute(connection, request)

    def _execute(self, connection: Connection, request: RunRequest) -> RunResult:
        if request.options["dry_run"]:
            return RunResult.of_dry_run(dry_run(connection, request, self._connector.listener))
        if request.options["detach"] or request.project.operator:
            queued = submit(connection, request, self._connector.listener)
            return self._after_queueing(connection, queued, detach=request.options["detach"])
        return RunResult.of_folder(*execute(connection, request, self._connector.listener))

    def _after_queueing(self, connection: Connection, run: Run, *, detach: bool) -> RunResult:
        if detach:
            return RunResult.of_detached(run)
        try:
            return self._result_of(connection, run)
        except KeyboardInterrupt as cause:
            # It may have finished at that very moment.
            with suppress(Conflict), plain_errors():
                cancel(connection, run.run_id)
            raise with_advice(connection, run.run_id, cause) from None

    def _result_of(self, connection: Connection, run: Run) -> RunResult:
        connection = connection.in_project(run.project)
        try:
            with plain_errors():
                sealed = wait_for_end(connection, run, self._connector.listener)
        except Unavailable as error:
            if isinstance(error, RunInterrupted):
                raise
            watch = f"counterfoil watch {run.run_id}{connection.flags}"
            raise Unavailable(
                f"{error}\nThis does not stop run {run.run_id}. Follow it with: {watch}"
            ) from error
        folder = read_run(export_run(connection, sealed))
        return RunResult.of_folder(folder, settle_gate(connection, folder))

    def list(self, limit: int | None = None) -> builtins.list[dict[str, Any]]:
        """Newest first, with the counts of their latest judgments and today's amounts."""
        with self._connector.connect("dispatcher", "judge", "ledger") as connection:
            return [listed_run(run).model_dump() for run in islice(_newest(connection, limit), limit)]

    def load(self, run: RunRef, *, judgment: int | None = None) -> RunResult:
        """With its latest judgment, or the one of that number. Only `inspect` checks its digests."""
        folder = read_run(self._folder_of(run), judgment)
        if problem := gate_mismatch(folder) or self._comparison_problem(folder):
            raise InputError(f"{folder.report_path(layout.GATE)}: {problem} Restore it from a good copy.")
        return RunResult.of_folder(folder)

    def pass_rates(
        self, run: RunRef, *, by: str, judgment: int | None = None
    ) -> builtins.list[dict[str, Any]]:
        """For each value of a column of the run's dataset, and each agent. The dataset is in its home."""
        folder = self.load(run, judgment=judgment).folder
        spec = folder.manifest.spec
        with self._connector.connect("dispatcher") as connection:
            values = SampleSheet(_stored_suite(connection, spec), spec.suite_id).column(by)
        counted = (trial.judgment for trial in stats.counted(folder.trials))
        trials = (TrialVerdict(each.agent_id, each.case_id, chain_verdict(each)) for each in counted)
        return [asdict(each) for each in pass_rates_by(values, trials)]

    def inspect(self, run: RunRef) -> dict[str, Any]:
        """Checks every byte of its folder, and derives its gates and reports again."""
        # It is inspected as it stands, so nothing is brought up to date.
        folder = local_folder(self._connector.target.home, os.fspath(run)) or self._folder_of(run)
        found = inspect_run(folder)
        # A gate that was edited also puts the reports out of step with it.
        if all(Path(problem.path).name in layout.REPORTS.values() for problem in found.problems):
            found.problems.extend(self._comparison_problems(folder))
        return asdict(found) | {"ok": not found.problems}

    def rejudge(self, run: RunRef, *, suite: str | os.PathLike[str] | None = None) -> RunResult:
        """A new judgment beside the old, with no agent and no purchase. By default, by the stored suite."""
        # A mistyped path need not wait for services.
        named_folder(os.fspath(run))
        with self._connector.connect(*EXPORT_NEEDS, "review") as connection:
            folder = rejudge(
                connection, folder_of(connection, os.fspath(run)), Path(suite) if suite else None
            )
            return RunResult.of_folder(folder, settle_gate(connection, folder))

    def compare(
        self,
        baseline: RunRef,
        candidate: RunRef | None = None,
        *,
        rename_cases: Mapping[str, str] | None = None,
        rename_agents: Mapping[str, str] | None = None,
        seed: int | None = None,
        **gate: Unpack[GateOptions],
    ) -> ComparisonResult:
        """Two runs, or the agents of one. Raises an InputError if they were not measured alike."""
        options = read_options(GateOptions, gate)
        policy = GatePolicy.of(options)
        if policy.has_margin and candidate is None:
            option = "--rating-margin" if policy.margin is None else "--margin"
            raise InputError(f"{option} holds a candidate against a baseline. Name two runs.")
        if policy.inconclusive and not policy.has_clause:
            raise InputError("--inconclusive is about a gate. Add --margin or --min-pass-rate.")
        names = [os.fspath(run) for run in (baseline, candidate) if run is not None]
        folders = [named_folder(name) for name in names]
        needs = ("judge",) if all(folders) else EXPORT_NEEDS
        with self._connector.connect(*needs) as connection:
            runs = [read_verified_run(folder_of(connection, name), needs_media=False) for name in names]
            policy.check_ratings(rating_scales(runs[-1]))
            request = CompareRequest(
                baseline=None if candidate is None else measurement_of(runs[0]),
                candidate=measurement_of(runs[-1]),
                renamed_cases=rename_cases,
                renamed_agents=rename_agents,
                seed=runs[-1].manifest.spec.seed if seed is None else seed,
                margin=policy.margin,
                shared_cases=options["shared_cases"],
            )
            found = connection.comparison.Compare(request).comparison
        decided = None if policy == GatePolicy() or found.refusals else decide(policy, runs[-1], found)
        outcome = counts_as(decided) if decided else None
        result = ComparisonResult(found.baseline_run_id, found.candidate_run_id, outcome, found, decided)
        if found.refusals:
            raise NotComparable(result)
        return result

    def check_readiness(
        self, suite: str | None = None, *, agents: Sequence[str] = (), mode: str = AGENT_NATIVE
    ) -> builtins.list[dict[str, Any]]:
        """As `counterfoil doctor`: the checks of one suite, or of each. Nothing is bought."""
        if suite and is_evaluation_file(suite):
            raise InputError(f"{suite} is an evaluation. Check it with: counterfoil validate {suite}")
        project, listener = Project.nearest(suite), self._connector.listener
        suites = [project.suite(name) for name in ([suite] if suite else project.suite_ids())]
        if not suites:
            raise InputError(f"There is no suite in {project.root / 'suites'}, so there is nothing to check.")
        agent_ids = project.agent_ids([*agents])
        project.check_commands(agent_ids)
        warn_of_retired_models(project, listener)
        listener.on_wait("Trying each check. This takes some seconds, and buys nothing.")
        with self._connector.connect("ledger", "submitter") as connection:
            return [
                {
                    "suite_id": suite_id,
                    "agent_ids": agent_ids,
                    "isolation": report.isolation,
                    "checks": [record_to_dict(check) for check in report.checks],
                }
                for suite_id, report in check_suites(
                    connection.in_project(project.name), project, suites, agent_ids, mode, listener.on_warning
                )
            ]

    def _folder_of(self, run: RunRef) -> Path:
        """A path needs no service."""
        name = os.fspath(run)
        if folder := named_folder(name):
            return folder
        with self._connector.connect(*EXPORT_NEEDS) as connection:
            return folder_of(connection, name)

    def _comparison_problem(self, run: RunFolder) -> str | None:
        """Only a gate with a baseline needs a service."""
        if run.gate is None or not run.gate.HasField("comparison"):
            return None
        with self._connector.connect("judge") as connection:
            return comparison_fault(connection, run)

    def _comparison_problems(self, folder: Path) -> Iterator[FolderProblem]:
        files = layout.RunFiles(folder.resolve())
        for number in layout.judgment_numbers(files):
            path = layout.judgment_file(number, layout.GATE)
            if files.exists(path) and (problem := self._comparison_problem(load_run_files(files, number))):
                yield FolderProblem(path, ProblemKind.INCONSISTENT, problem)


def _stored_suite(connection: Connection, spec: RunSpec) -> StoredTree:
    try:
        with plain_errors():
            return StoredTree(connection.artifacts, spec.suite_digest)
    except NotFound:
        raise NotFound(
            f"This home does not have the dataset of {spec.suite_id}, and a run's folder never does. "
            "Give the --home or --server in which it ran."
        ) from None


def _newest(connection: Connection, limit: int | None) -> Iterator[Run]:
    for page in pages(
        connection.dispatcher.ListRuns,
        ListRunsRequest(limit=min(limit or _PAGE_SIZE, _PAGE_SIZE), include_unplanned=True),
    ):
        refresh_figures(connection, page.runs)
        yield from page.runs
