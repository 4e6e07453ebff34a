"""A run from its estimate to its folder, for the command line and the admin API alike."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from counterfoil.errors import Conflict, InputError
from counterfoil.money import format_amount, format_money
from counterfoil.project.agent_secrets import secret_values
from counterfoil.project.binding import Binding, bound
from counterfoil.project.load import LocalSuite, Project
from counterfoil.project.open_estimate import OpenEstimate, estimate_open_cases
from counterfoil.project.staged_estimate import Estimate, planned_purchases, shortfall
from counterfoil.reports.folder import RunFolder, read_run
from counterfoil.reports.render.html import compile_templates
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.ledger import balance_of
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.worker import child_runs
from counterfoil.worker.create_run import RunOptions, create_run
from counterfoil.worker.follow import Watcher, export_run, see_through
from counterfoil.worker.gate import settle
from counterfoil.worker.rejudge import rejudge_after_review
from counterfoil.worker.runner_process import Runner, standing_by
from counterfoil.worker.semantic_judge.run import cast_shadow


class NothingLeft(Conflict):
    """Every trial that a rerun could run has passed."""


class NotCovered(InputError):
    """No authorization covers the run's greatest cost."""


def estimate_of(connection: Connection, project: Project, suite: LocalSuite, options: RunOptions) -> Estimate:
    registry, currency = suite.registry, project.config.currency
    if not options.parent_run_id:
        purchases = planned_purchases(project, registry, registry.with_dependencies(options.case_ids))
        return Estimate(purchases, project.agent_ids(options.agent_ids), options.repetitions, currency)
    if not (lanes := child_runs.preview(connection, project, suite, options)):
        raise NothingLeft(f"Nothing is left to run of {options.parent_run_id}.")
    to_buy = {address for lane in lanes for address in lane.to_buy}
    running = {case_id for lane in lanes for case_id in lane.case_ids}
    everything = planned_purchases(project, registry, [each for each in registry.cases if each in running])
    purchases = [each for each in everything if f"{each.case_id}/{each.item_id}" in to_buy]
    agent_ids = project.agent_ids(sorted({lane.agent_id for lane in lanes}))
    return Estimate(purchases, agent_ids, options.repetitions, currency, lanes)


def open_estimate_of(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    options: RunOptions,
    estimate: Estimate,
    binding_id: str,
) -> OpenEstimate:
    case_ids = suite.registry.with_dependencies(options.case_ids)
    trials = {each: [] if estimate.lanes else case_ids * options.repetitions for each in estimate.agent_ids}
    for lane in estimate.lanes:
        trials[lane.agent_id] += lane.case_ids
    return estimate_open_cases(
        connection,
        project,
        suite.registry,
        trials,
        repetitions=options.repetitions,
        concurrency=options.concurrency,
        budget_micros=options.budget_micros,
        binding_id=binding_id,
    )


def require_consent(
    connection: Connection, suite_id: str, estimate: Estimate, *, partial: bool, flags: str = ""
) -> None:
    """The ledger enforces the caps. This only saves starting a run that they would cut short."""
    if not estimate.purchases:
        return
    balance = balance_of(connection, f"suite:{suite_id}")
    command = f"counterfoil authorize {suite_id}"
    if balance is None:
        raise NotCovered(
            f'Paid dispatch is off: nobody has authorized spending on suite "{suite_id}".\n'
            f"Allow it with: {command} --total {format_amount(estimate.total_micros)}{flags}"
        )
    if (short := shortfall(estimate, balance)) and not partial:
        raise NotCovered(
            f"The authorization falls short by {format_money(short.missing_micros, estimate.currency)}.\n"
            f"Raise it with: {command} {short.options}{flags}\n"
            "Or add --partial, and what does not fit is refused."
        )


def attached(
    connection: Connection, project: Project, suite_id: str, on_trouble: Callable[[str], None]
) -> AbstractContextManager[Binding]:
    """Gives the submitter the project's keys and the suite's services, until the block ends."""
    keys, services = project.providers.read_keys(), project.services_of(suite_id)
    secrets = secret_values(project.config)
    return bound(connection, project.providers, keys, on_trouble, services=services, secrets=secrets)


@contextmanager
def begun(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    options: RunOptions,
    on_trouble: Callable[[str], None],
    on_attached: Callable[[str], None] = lambda binding_id: None,
) -> Iterator[tuple[Run, Runner]]:
    """The planned run and its runner. Readiness is checked with the very keys that the run uses."""
    with (
        attached(connection, project, suite.registry.suite_id, on_trouble) as binding,
        standing_by(connection, project, project.agent_ids(options.agent_ids), binding.id) as runner,
    ):
        on_attached(binding.id)
        run = create_run(connection, project, suite, options, binding.id)
        yield run, runner


def finish(
    connection: Connection, project: Project, run: Run, runner: Runner, watcher: Watcher, flags: str = ""
) -> RunFolder:
    # Until the run is sealed this process only waits.
    threading.Thread(target=compile_templates).start()
    sealed = see_through(connection, project, run, runner, watcher, flags)
    folder = cast_shadow(connection, project, read_run(export_run(connection, sealed)), runner.binding_id)
    if not any(judgment.awaited_review_ids for judgment in folder.judgments):
        return folder
    # A person may have answered after that trial was judged, while others still ran.
    settle.settle(connection, folder)
    return rejudge_after_review(connection, run.run_id) or folder.again()


def launch(
    connection: Connection,
    project: Project,
    suite: LocalSuite,
    options: RunOptions,
    watcher: Watcher,
    on_created: Callable[[Run], None],
) -> RunFolder:
    """All of it, with nothing shown. What raises before `on_created` has started nothing."""
    estimate = estimate_of(connection, project, suite, options)
    project.check_commands(estimate.agent_ids)
    require_consent(connection, suite.registry.suite_id, estimate, partial=options.partial)
    options = replace(options, agent_ids=estimate.agent_ids)
    with begun(connection, project, suite, options, watcher.trouble) as (run, runner):
        on_created(run)
        folder = finish(connection, project, run, runner, watcher)
    settle.settle(connection, folder)
    return folder
