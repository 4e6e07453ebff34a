"""Follows a run's events, waits for a run that others drive, cancels one, and says how to go on with one."""

import time
from collections import Counter
from collections.abc import Iterator

from counterfoil import clock
from counterfoil.command_hints import with_flags
from counterfoil.errors import (
    Conflict,
    CounterfoilError,
    InputError,
    RunInterrupted,
    RunPaused,
    RunStopped,
    Unavailable,
)
from counterfoil.money import to_decimal
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.runs import refresh_pause_reason
from counterfoil.v1.dispatcher_pb2 import (
    QUEUE_STATE_CANCELLED,
    QUEUE_STATE_REFUSED,
    RUN_STATUS_PLANNED,
    RUN_STATUS_QUEUED,
    RUN_STATUS_RUNNING,
    RUN_STATUS_SEALED,
    ListEventsRequest,
    Run,
)
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.names import name_of, word_of
from counterfoil.v1.purchase_pb2 import SubmissionState
from counterfoil.v1.queue import is_pending
from counterfoil.v1.queue_pb2 import CancelRunRequest
from counterfoil.v1.run_pb2 import Event, Manifest, Phase
from counterfoil.v1.run_terms import OPEN
from counterfoil.worker.listener import Listener, RunEvent, RunStart

# How soon a runner or a worker that has gone is noticed.
_POLL_SECONDS = 1.0
_BATCH_SECONDS = 0.1
_SHORT_POLL_SECONDS = 0.1
_MAX_NAMED_PURCHASES = 3


def start_of(manifest: Manifest) -> RunStart:
    spec, trials = manifest.spec, Counter(trial.agent_id for trial in manifest.trials)
    return RunStart(
        manifest.run_id, spec.suite_id, spec.evaluation_profile == OPEN, spec.currency, dict(trials)
    )


def _plain_event(event: Event, run: Run) -> RunEvent:
    has_cost = event.verdict and run.evaluation_profile == OPEN
    return RunEvent(
        at=clock.moment_of(event.at),
        agent_id=event.agent_id,
        case_id=event.case_id,
        repetition=event.repetition,
        text=event.text,
        phase=word_of(Phase, event.phase),
        notable=event.notable,
        verdict=event.verdict or None,
        awaits_review=event.awaits_review,
        cost=to_decimal(event.cost_micros) if has_cost else None,
    )


def follow_events(connection: Connection, run_id: str, listener: Listener) -> Iterator[Run]:
    """Tells the listener of each. Gives the run as it stands whenever there is no more news."""
    request = ListEventsRequest(run_id=run_id, wait_seconds=_POLL_SECONDS)
    while not connection.home_lost.is_set():
        found = connection.dispatcher.ListEvents(request)
        for event in found.events:
            listener.on_event(_plain_event(event, found.run))
            request.after_sequence = event.sequence
        if not found.events:
            yield found.run
        elif found.run.status != RUN_STATUS_SEALED:
            # A busy run has news at every moment, and asking for each piece would slow it down.
            time.sleep(_BATCH_SECONDS)
    raise Unavailable(f"The home of run {run_id} is gone.")


def _purchases_under_way(connection: Connection, run_id: str) -> list[str]:
    unsettled = list(ledger.submissions(connection, Filter(run_id=run_id, settled=False)))
    if len(unsettled) > _MAX_NAMED_PURCHASES:
        return [f"{len(unsettled):,} purchases are under way, and are still collected in the background."]
    return [
        f"{each.id} is {name_of(SubmissionState, each.state)}. "
        "Its receipt and outputs are still collected, in the background."
        for each in unsettled
    ]


def with_advice(connection: Connection, run_id: str, cause: BaseException) -> RunInterrupted | RunStopped:
    """The error again, with what is under way and how to go on."""
    resume = f"counterfoil resume {run_id}{connection.flags}"
    error: RunInterrupted | RunStopped
    if isinstance(cause, RunPaused):
        error = RunPaused(
            f"{with_flags(str(cause), connection.flags)}\nOnce that is mended, go on with: {resume}\n"
            "Nothing is bought again. If you change the evaluation or an agent's code, start a new run."
        )
    else:
        advice = "\n".join([*_purchases_under_way(connection, run_id), f"Go on with: {resume}"])
        if isinstance(cause, RunInterrupted):
            error = RunInterrupted(f"{cause}\n{advice}")
        else:
            error = RunStopped(f"Run {run_id} was stopped.\n{advice}")
    error.run_id = run_id
    return error


def stop_error(connection: Connection, run: Run) -> CounterfoilError | RunStopped:
    """Why nothing drives an unfinished run."""
    if run.pause_reason:
        refresh_pause_reason(connection, run)
        return with_advice(
            connection, run.run_id, RunPaused(f"Run {run.run_id} has paused: {run.pause_reason}")
        )
    if run.queue.state == QUEUE_STATE_REFUSED:
        return InputError(run.queue.detail)
    if not run.manifest_digest:
        error = RunInterrupted(f"Run {run.run_id} did not start, and bought nothing. {run.queue.detail}")
        error.run_id = run.run_id
        return error
    why = run.queue.detail or "Its command has gone."
    return with_advice(connection, run.run_id, RunInterrupted(f"Run {run.run_id} was interrupted: {why}"))


def wait_for_end(connection: Connection, run: Run, listener: Listener) -> Run:
    """Until it is sealed and any worker has kept its gate. Raises if it stops short of that."""
    if run.status == RUN_STATUS_PLANNED:
        raise Conflict(f"Run {run.run_id} is a dry run, and never starts.")
    if run.status == RUN_STATUS_QUEUED:
        listener.on_queued(run.run_id)
    told: set[str] = set()

    def pass_warnings_on(run: Run) -> None:
        for warning in run.queue.warnings:
            if warning not in told:
                told.add(warning)
                listener.on_warning(warning)

    while is_pending(run.queue) and not run.manifest_digest:
        pass_warnings_on(run)
        time.sleep(_SHORT_POLL_SECONDS if run.queue.worker else _POLL_SECONDS / 2)
        run = connection.get_run(run.run_id)
    if not run.manifest_digest:
        raise stop_error(connection, run)
    listener.on_start(start_of(connection.manifest_of(run)))
    for now in follow_events(connection, run.run_id, listener):
        pass_warnings_on(now)
        if now.status == RUN_STATUS_SEALED:
            if not is_pending(now.queue):
                return now
            time.sleep(_SHORT_POLL_SECONDS)
        elif not (now.status in (RUN_STATUS_RUNNING, RUN_STATUS_QUEUED) or now.starting):
            raise stop_error(connection, now)
    raise AssertionError("the events of a run have no end")


def cancel(connection: Connection, run_id: str, by: str | None = None) -> Run:
    """Returns once no agent of it can buy any more."""
    request = CancelRunRequest(run_id=run_id, by=by or connection.tenant.person)
    run = connection.queue.CancelRun(request).run
    while run.status == RUN_STATUS_RUNNING and run.queue.state == QUEUE_STATE_CANCELLED:
        time.sleep(_SHORT_POLL_SECONDS)
        run = connection.get_run(run.run_id)
    return run
