"""What the commands that run agents share: starting a run, seeing it through, and showing its result."""

import signal
from dataclasses import replace
from pathlib import Path

from counterfoil.cli import gating, output, plan
from counterfoil.cli.options import Status, Target
from counterfoil.cli.progress import showing
from counterfoil.client import books, gates, launching
from counterfoil.client.connection import Connection
from counterfoil.client.project import LocalSuite, Project
from counterfoil.client.runner_process import Runner
from counterfoil.client.running import Interrupted
from counterfoil.client.specification import RunOptions, create_run
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.terminal import verdicts
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import SubmissionState
from counterfoil.v1.run_pb2 import Manifest


def evaluate(connection: Connection, project: Project, run: Run, runner: Runner, target: Target) -> RunFolder:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    trials = output.counted(run.tally.planned, "trial")
    output.say(f"Run {run.run_id}: {trials} of suite {run.suite_id}", "bold", errors=True)
    manifest = connection.artifacts.read_record(run.manifest_digest, Manifest)
    try:
        with showing(manifest) as progress:
            return launching.finish(connection, project, run, runner, progress, target.flags())
    except (KeyboardInterrupt, Interrupted) as cause:
        lines = [str(cause) or f"Run {run.run_id} was stopped."]
        for each in books.submissions(connection, Filter(run_id=run.run_id, settled=False)):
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
    estimate = launching.estimate_of(connection, project, suite, options)
    options = replace(options, agent_ids=estimate.agent_ids)
    project.check_commands(options.agent_ids)
    if options.dry_run:
        planned = create_run(connection, project, suite, options)
        manifest = connection.artifacts.read_record(planned.manifest_digest, Manifest)
        gates.check_baseline(connection, manifest)
        plan.show_dry_run(suite, manifest, estimate, as_json=as_json)
        return Status.PASSED
    try:
        launching.require_consent(
            connection, suite.registry.suite_id, estimate, partial=options.partial, flags=target.flags()
        )
    except launching.NotCovered:
        plan.show_estimate(estimate, errors=True)
        raise
    plan.show_lanes(estimate, errors=True)
    with launching.begun(connection, project, suite, options, output.warn) as (run, runner):
        folder = evaluate(connection, project, run, runner, target)
    return gating.conclude(connection, folder, as_json=as_json)


def show_verdicts(folder: RunFolder) -> None:
    output.say()
    output.console().print(verdicts(folder))


def show_report_path(folder: RunFolder) -> None:
    report = folder.report_path("report.html")
    output.say()
    output.say(f"Report: {report.relative_to(Path.cwd()) if report.is_relative_to(Path.cwd()) else report}")
