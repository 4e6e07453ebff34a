"""Queues a run: for a deployment's workers, or for one that is started here with this command's keys."""

import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from counterfoil.errors import InputError, NotFound, Unavailable
from counterfoil.home import last_line
from counterfoil.identity import random_id
from counterfoil.project.evaluation import save_evaluation_source
from counterfoil.project.submitted import variables_of
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.dispatcher_pb2 import (
    RUN_STATUS_RUNNING,
    RUN_STATUS_SEALED,
    GetRunRequest,
    Run,
    Tally,
)
from counterfoil.v1.queue import is_pending
from counterfoil.v1.queue_pb2 import ReopenRunRequest, SubmitRunRequest
from counterfoil.v1.run_terms import OPEN
from counterfoil.worker.create_run import give_budget
from counterfoil.worker.dry_run import priced_without_keys
from counterfoil.worker.execute import admit
from counterfoil.worker.follow import cancel, stop_error
from counterfoil.worker.listener import Listener
from counterfoil.worker.queue.orders import order_of
from counterfoil.worker.requests import RunRequest, connection_for
from counterfoil.worker.resume import ResumeRequest, renew_consent
from counterfoil.worker.reviewers.webhook import WebhookClient
from counterfoil.worker.settings import WORKER_COMMAND, OwnRun, WorkerSettings

_POLL_SECONDS = 0.1
_UNDER_WAY = (RUN_STATUS_RUNNING, RUN_STATUS_SEALED)


def _listed(request: RunRequest) -> Run:
    options, registry = request.options, request.suite.registry
    whole = len(request.agent_ids) * len(request.case_ids) * options["repeat"]
    return Run(
        suite_version=registry.suite.version,
        trigger=request.trigger,
        owner=options["owner"],
        execution_mode=options["mode"],
        evaluation_profile=OPEN if registry.is_open else options["profile"],
        currency=request.project.config.currency,
        tally=Tally(planned=sum(len(lane.case_ids) for lane in request.lanes) or whole),
    )


def _start_own_worker(connection: Connection, run: Run, project_root: Path, listener: Listener) -> Run:
    """Returns once the run is under way, so that what readiness refuses is said here."""
    dispatcher = connection.addresses["dispatcher"]
    server = None if dispatcher.startswith("unix:") else dispatcher
    if server:
        listener.on_notice(
            "Its worker is on this machine, with your keys, so the run stops if the machine does."
        )
    own = OwnRun(run_id=run.run_id, project_root=project_root.absolute(), flags=connection.flags)
    settings = WorkerSettings(home=connection.home.root, server=server, own_run=own)
    log = connection.home.log(f"worker-{run.run_id}")
    with log.open("ab") as output:
        worker = subprocess.Popen(
            WORKER_COMMAND,
            env=settings.environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    # It would otherwise be a zombie of a program that runs on.
    reaper = threading.Thread(target=worker.wait, daemon=True)
    reaper.start()
    try:
        while run.status not in _UNDER_WAY:
            has_gone = not reaper.is_alive()
            run = connection.get_run(run.run_id)
            if not is_pending(run.queue) and run.status != RUN_STATUS_SEALED:
                raise stop_error(connection, run)
            if has_gone and run.status not in _UNDER_WAY:
                cancel(connection, run.run_id)
                raise Unavailable(
                    f"The worker of run {run.run_id} did not start: {last_line(log)}\nIts log is {log}"
                )
            reaper.join(_POLL_SECONDS)
    except KeyboardInterrupt:
        cancel(connection, run.run_id)
        raise
    return run


def submit(connection: Connection, request: RunRequest, listener: Listener) -> Run:
    """Whatever raises has bought nothing, unless it is that a worker which was started here has paused."""
    connection, project, suite = connection_for(connection, request), request.project, request.suite
    key = request.options["idempotency_key"] or random_id("key")
    with suppress(NotFound), plain_errors():
        return connection.dispatcher.GetRun(GetRunRequest(key=key)).run
    # What is wrong with it is said now, and not by a worker.
    WebhookClient.of(project.loaded)
    reuse = admit(connection, request, listener)
    if suite.registry.is_open and not request.offline:
        listener.on_estimate(priced_without_keys(connection, request, listener), covered=True)
    order = order_of(connection, request, reuse)
    order.budget_subject = give_budget(connection, request, key)
    variables = variables_of(project, request.agent_ids) if project.operator else {}
    wanted = SubmitRunRequest(key=key, listed=_listed(request), order=order, variables=variables)
    run = connection.queue.SubmitRun(wanted).run
    if suite.registry.is_open:
        save_evaluation_source(connection.home, run.run_id, suite)
    return run if project.operator else _start_own_worker(connection, run, project.root, listener)


def resume_here(connection: Connection, request: ResumeRequest, listener: Listener) -> Run:
    """Under a worker that is started on this machine."""
    connection = connection.in_project(request.run.project)
    renew_consent(connection, request.run, request.budget_micros, request.by)
    run = connection.queue.ReopenRun(ReopenRunRequest(run_id=request.run.run_id, queued=True)).run
    return _start_own_worker(connection, run, request.project.root, listener)


def resume_on_deployment(connection: Connection, run: Run, budget_micros: int | None, by: str | None) -> Run:
    """With the project as it was submitted, so it needs no file here."""
    connection = connection.in_project(run.project)
    variables = {name: os.environ.get(name, "") for name in run.queue.variable_names}
    if missing := [name for name, value in variables.items() if not value.strip()]:
        raise InputError(
            f"Run {run.run_id} was submitted with {missing[0]}, which the deployment has erased. "
            "Set it in the environment of this command."
        )
    renew_consent(connection, run, budget_micros, by)
    return connection.queue.ReopenRun(
        ReopenRunRequest(run_id=run.run_id, queued=True, variables=variables)
    ).run
