"""The process that carries out one claimed run. It is told its claim on standard input.

It runs `execute`, as an attached command does, and renews the claim meanwhile. It stops the run as Ctrl-C
would when the claim is lost, when it is told to end, and on a deployment when its worker has been killed.
"""

import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import FrameType

from counterfoil import telemetry
from counterfoil.connect import connect
from counterfoil.errors import CounterfoilError, InputError, NotFound, RunPaused, Unavailable
from counterfoil.home import Home
from counterfoil.identity import record_from_json
from counterfoil.reports.safe_text import storable
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.runner.environment import SUBMITTED_VARIABLES
from counterfoil.serving.logs import configure_logging
from counterfoil.v1.dispatcher_pb2 import (
    QUEUE_STATE_DONE,
    QUEUE_STATE_REFUSED,
    QUEUE_STATE_STOPPED,
    QUEUE_STATE_WAITING,
    QueueState,
)
from counterfoil.v1.names import word_of
from counterfoil.v1.queue_pb2 import ReleaseClaimRequest, RenewClaimRequest, RunClaim
from counterfoil.worker.execute import execute
from counterfoil.worker.listener import Listener, RunEvent
from counterfoil.worker.queue.orders import request_of
from counterfoil.worker.settings import WorkerSettings

log = logging.getLogger("counterfoil.worker")

_RENEW_SECONDS = 5.0
_MAX_WARNINGS, _MAX_TEXT = 50, 2000


class _ClaimHolder(Listener):
    """It passes the run's warnings on, for whoever watches it."""

    def __init__(self, connection: Connection, claim: RunClaim, settings: WorkerSettings) -> None:
        self._connection, self._claim, self._settings = connection, claim, settings
        self._warnings: list[str] = []
        self._wake = threading.Event()
        self._is_running = True
        self._main_thread = threading.get_ident()

    def on_event(self, event: RunEvent) -> None:
        """The dispatcher has them."""

    def on_warning(self, text: str) -> None:
        warning = storable(text, _MAX_TEXT)
        if warning not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            super().on_warning(text)
            self._warnings.append(warning)
            self._wake.set()

    def _interrupt(self, _number: int, _frame: FrameType | None) -> None:
        """Only once, so that nothing cuts the clean-up short."""
        if self._is_running:
            self._is_running = False
            raise KeyboardInterrupt

    def _stop(self) -> None:
        signal.pthread_kill(self._main_thread, signal.SIGINT)

    def _renew_forever(self) -> None:
        while self._is_running:
            self._wake.clear()
            request = RenewClaimRequest(
                run_id=self._claim.run.run_id, claim_id=self._claim.id, warnings=self._warnings
            )
            try:
                with plain_errors():
                    self._connection.queue.RenewClaim(request)
            except Unavailable as error:
                log.warning("The claim to run %s was not renewed: %s", request.run_id, error)
            except InputError:
                self._stop()
                return
            self._wake.wait(_RENEW_SECONDS)

    def _stop_with_worker(self) -> None:
        os.read(sys.stdin.fileno(), 1)
        self._stop()

    def _execute(self) -> None:
        claim = self._claim
        # It ends at once, so that the trace is whole even if this process is killed.
        with telemetry.span(
            "worker", claim.entry.traceparent, run_id=claim.run.run_id, worker=claim.entry.status.worker
        ):
            traceparent = telemetry.traceparent()
        if claim.run.pause_reason:
            # Its last worker died before it could say so.
            raise RunPaused(claim.run.pause_reason)
        request = request_of(self._connection, claim, self._settings, traceparent)
        execute(self._connection, request, self, claim.id)

    def _outcome(self) -> ReleaseClaimRequest:
        try:
            try:
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, self._interrupt)
                threading.Thread(target=self._renew_forever, daemon=True).start()
                if not self._settings.own_run:
                    threading.Thread(target=self._stop_with_worker, daemon=True).start()
                with plain_errors():
                    self._execute()
            finally:
                self._is_running = False
        except KeyboardInterrupt:
            state = QUEUE_STATE_STOPPED if self._settings.own_run else QUEUE_STATE_WAITING
            return ReleaseClaimRequest(state=state, detail="Its worker was shut down.")
        except RunPaused:
            return ReleaseClaimRequest(state=QUEUE_STATE_STOPPED)
        except (Unavailable, NotFound, OSError) as error:
            # A submitter that has just restarted knows no binding. The other lines are advice for a person.
            detail = storable(str(error).partition("\n")[0], _MAX_TEXT)
            return ReleaseClaimRequest(state=QUEUE_STATE_WAITING, failed=True, detail=detail)
        except CounterfoilError as error:
            return ReleaseClaimRequest(state=QUEUE_STATE_REFUSED, detail=storable(str(error), _MAX_TEXT))
        return ReleaseClaimRequest(state=QUEUE_STATE_DONE)

    def carry_out(self) -> None:
        request = self._outcome()
        request.run_id, request.claim_id = self._claim.run.run_id, self._claim.id
        request.warnings.extend(self._warnings)
        log.info(
            "Run %s is released as %s. %s", request.run_id, word_of(QueueState, request.state), request.detail
        )
        self._connection.queue.ReleaseClaim(request)


def _prepare_for_submitted(claim: RunClaim) -> None:
    os.environ[SUBMITTED_VARIABLES] = json.dumps(dict(claim.entry.variables))
    # The working folder is to be the project's, so that messages name its files as its author does.
    os.environ["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each.startswith("/"))
    for name in ("COUNTERFOIL_CREDENTIALS", "COUNTERFOIL_CA", "KUBECONFIG"):
        with suppress(KeyError):
            os.environ[name] = str(Path(os.environ[name]).absolute()) if os.environ[name] else ""


def main() -> int:
    configure_logging("worker")
    settings, claim = WorkerSettings.received(), record_from_json(sys.stdin.buffer.readline(), RunClaim)
    if not settings.own_run:
        _prepare_for_submitted(claim)
    flags = settings.own_run.flags if settings.own_run else ""
    try:
        with (
            telemetry.exporting("worker", metrics=False),
            connect(Home(settings.home), settings.server, flags=flags) as connection,
        ):
            own = connection.pinned_to(claim.run.project).in_name_of(claim.entry.person or None)
            _ClaimHolder(own, claim, settings).carry_out()
    except CounterfoilError as error:
        log.warning("Run %s: %s", claim.run.run_id, error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
