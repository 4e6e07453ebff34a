"""Starts a run for the admin API. It goes on in this process, as it would in `counterfoil run`."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from counterfoil.api.results import RunResult
from counterfoil.errors import CounterfoilError, NotFound
from counterfoil.identity import derived_id, random_id
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.worker.listener import Listener, RunStart
from counterfoil_console.state import Console

log = logging.getLogger(__name__)

# One at a time, so that a repeat finds the run that the first request made.
_starting = threading.Lock()


class _StartListener(Listener):
    def __init__(self) -> None:
        self.run_id = Future[str]()

    def on_start(self, run: RunStart) -> None:
        self.run_id.set_result(run.run_id)


def start_in_background(
    console: Console, start: Callable[..., RunResult], subject: str, options: dict[str, Any], key: str | None
) -> Run:
    """`start` is a method of Runs, and `subject` its suite or run. This returns once the run is planned."""
    # A key stands for one person's one request, so using it for another cannot return the wrong run.
    own_key = derived_id("key", key, subject, options) if key else random_id("key")
    listener = _StartListener()

    def run() -> None:
        try:
            result = start(
                console.client.with_listener(listener).runs, subject, **options, idempotency_key=own_key
            )
        except Exception as error:
            if not listener.run_id.done():
                listener.run_id.set_exception(error)
            elif isinstance(error, CounterfoilError):
                listener.on_warning(str(error))
            else:
                log.exception("Run %s stopped", listener.run_id.result())
        else:
            # A dry run never starts.
            if not listener.run_id.done():
                listener.run_id.set_result(result.run_id)

    with _starting:
        with suppress(NotFound):
            return console.queries.run(idempotency_key=own_key)
        # When the console stops, the run is interrupted and can be resumed.
        threading.Thread(target=run, daemon=True).start()
        return console.queries.run(listener.run_id.result())
