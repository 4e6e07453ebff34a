"""What the commands that run agents share: starting a run, seeing it through, and showing its result."""

import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

from counterfoil.cli import eval_plan, gating, output, plan
from counterfoil.cli.options import Status, Target
from counterfoil.cli.progress import showing
from counterfoil.project.binding import bound
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.staged_estimate import Estimate
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.render.terminal import verdicts
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.v1.kinds import OPEN
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import SubmissionState
from counterfoil.v1.run_pb2 import Manifest
from counterfoil.worker import execute
from counterfoil.worker.create_run import RunOptions, create_run
from counterfoil.worker.follow import Interrupted, Paused
from counterfoil.worker.runner_process import Runner

_MOST_NAMED = 3


def evaluate(connection: Connection, project: Project, run: Run, runner: Runner, target: Target) -> RunFolder:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    trials = output.pluralize(run.tally.planned, "trial")
    subject = run.suite_id if run.evaluation_profile == OPEN else f"suite {run.suite_id}"
    output.say(f"Run {run.run_id}: {trials} of {subject}", "bold", errors=True)
    manifest = connection.artifacts.read_record(run.manifest_digest, Manifest)
    try:
        with showing(manifest) as progress:
            return execute.finish(connection, project, run, runner, progress, target.flags())
    except Paused as cause:
        raise Paused(
            f"{cause}\nMend that, and go on with: counterfoil resume {run.run_id}{target.flags()}\n"
            "Nothing is bought again. If you change the evaluation or an agent's code, start a new run."
        ) from None
    except (KeyboardInterrupt, Interrupted) as cause:
        lines = [str(cause) or f"Run {run.run_id} was stopped."]
        unsettled = list(ledger.submissions(connection, Filter(run_id=run.run_id, settled=False)))
        if len(unsettled) > _MOST_NAMED:
            lines.append(
                f"{len(unsettled):,} purchases are under way, and are still collected in the background."
            )
        for each in unsettled if len(unsettled) <= _MOST_NAMED else ():
            state = name_of(SubmissionState, each.state)
            lines.append(
                f"{each.id} is {state}. Its receipt and outputs are still collected, in the background."
            )
        lines.append(f"Go on with: counterfoil resume {run.run_id}{target.flags()}")
        raise Interrupted("\n".join(lines)) from None


def start(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    options: RunOptions,
    target: Target,
    *,
    as_json: bool,
) -> Status:
    estimate = execute.estimate_of(connection, project, suite, options)
    options = replace(options, agent_ids=estimate.agent_ids)
    project.check_commands(options.agent_ids)
    if suite.registry.is_open:
        return _start_open(connection, project, suite, options, estimate, target, as_json=as_json)
    if options.dry_run:
        planned = create_run(connection, project, suite, options)
        manifest = connection.artifacts.read_record(planned.manifest_digest, Manifest)
        plan.show_dry_run(suite, manifest, estimate, as_json=as_json)
        return Status.PASSED
    try:
        execute.require_consent(
            connection, suite.registry.suite_id, estimate, partial=options.partial, flags=target.flags()
        )
    except execute.NotCovered:
        plan.show_estimate(estimate, errors=True)
        raise
    plan.show_lanes(estimate, errors=True)
    with execute.begun(connection, project, suite, options, output.warn) as (run, runner):
        folder = evaluate(connection, project, run, runner, target)
    return gating.conclude(connection, folder, as_json=as_json)


def _start_open(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    options: RunOptions,
    estimate: Estimate,
    target: Target,
    *,
    as_json: bool,
) -> Status:
    """The budget is the consent. A media model's price is the submitter's to say, so that comes first."""
    cost_of = partial(execute.open_estimate_of, connection, project, suite, options, estimate)
    if not options.dry_run:

        def show_cost(binding_id: str) -> None:
            eval_plan.show_cost(cost_of(binding_id), errors=True)

        with execute.begun(connection, project, suite, options, output.warn, show_cost) as (run, runner):
            folder = evaluate(connection, project, run, runner, target)
        return gating.conclude(connection, folder, as_json=as_json)
    with bound(connection, project.providers, {}, output.warn) as binding:
        cost = cost_of(binding.id)
    planned = create_run(connection, project, suite, options)
    manifest = connection.artifacts.read_record(planned.manifest_digest, Manifest)
    if as_json:
        output.print_json(plan.plan_json(manifest, estimate) | eval_plan.cost_json(cost))
    else:
        eval_plan.show_cost(cost, errors=False)
        eval_plan.show_samples(suite, manifest)
        output.say("\nThis was a dry run. No agent was started, and nothing was bought.")
    return Status.PASSED


def show_verdicts(folder: RunFolder) -> None:
    output.say()
    output.console().print(verdicts(folder))


def show_report_path(folder: RunFolder) -> None:
    report = folder.report_path("report.html")
    output.say()
    output.say(f"Report: {report.relative_to(Path.cwd()) if report.is_relative_to(Path.cwd()) else report}")
