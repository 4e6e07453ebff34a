"""Starts a run for the API. It goes on in this process, as it would in `counterfoil run`."""

import logging
import threading
from concurrent.futures import Future
from dataclasses import dataclass, replace

from counterfoil.errors import CounterfoilError, NotFound
from counterfoil.identity import derived_id, random_id
from counterfoil.project.load import Project
from counterfoil.reports.safe_text import printable_lines
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1 import kinds
from counterfoil.v1.dispatcher_pb2 import GetRunRequest, Run
from counterfoil.v1.run_pb2 import Event
from counterfoil.worker import child_runs, execute
from counterfoil.worker.create_run import RunOptions, create_run
from counterfoil_console.api.shapes import NewRun, Order
from counterfoil_console.state import Console

log = logging.getLogger(__name__)

# One at a time, so that a repeat finds the run that the first request made.
_starting = threading.Lock()


@dataclass
class _Log:
    def event(self, event: Event) -> None:
        """The pages read events from the dispatcher."""

    def trouble(self, text: str) -> None:
        log.warning("%s", printable_lines(text))


def _launch(console: Console, suite_id: str, options: RunOptions, created: Future[Run]) -> None:
    try:
        with plain_errors():
            project = Project.nearest()
            suite = project.suite(suite_id)
            if options.dry_run:
                created.set_result(create_run(console.connection, project, suite, options))
            else:
                execute.launch(console.connection, project, suite, options, _Log(), created.set_result)
    except Exception as error:
        if not created.done():
            created.set_exception(error)
        elif isinstance(error, CounterfoilError):
            _Log().trouble(str(error))
        else:
            log.exception("Run %s stopped", created.result().run_id)


def _made_with(console: Console, key: str) -> Run | None:
    try:
        with plain_errors():
            return console.connection.dispatcher.GetRun(GetRunRequest(key=key)).run
    except NotFound:
        return None


def _start(console: Console, suite_id: str, options: RunOptions, order: Order, key: str | None) -> Run:
    # A key stands for one person's one request, so using it for another cannot return the wrong run.
    whose = (key, options.owner, options.parent_run_id, order.model_dump())
    options = replace(
        options,
        key=derived_id("key", *whose) if key else random_id("key"),
        partial=order.partial,
        dry_run=order.dry_run,
    )
    with _starting:
        if earlier := _made_with(console, options.key):
            return earlier
        created = Future[Run]()
        # When the console stops, the run is interrupted and can be resumed.
        threading.Thread(target=_launch, args=(console, suite_id, options, created), daemon=True).start()
        return created.result()


def new_run(console: Console, owner: str, order: NewRun, key: str | None) -> Run:
    options = RunOptions(
        agent_ids=order.agent_ids,
        case_ids=order.case_ids,
        repetitions=order.repetitions,
        mode=order.mode,
        profile=order.profile,
        trigger=order.trigger,
        owner=owner,
        turn_timeout_seconds=order.timeout_seconds,
        idle_timeout_seconds=order.idle_timeout_seconds,
    )
    return _start(console, order.suite_id, options, order, key)


def rerun(console: Console, owner: str, parent: Run, order: Order, key: str | None) -> Run:
    spec, options = child_runs.rerun_options(console.connection, parent.run_id, kinds.RERUN_FAILED)
    return _start(console, spec.suite_id, replace(options, owner=owner), order, key)
