"""A worker: it claims queued runs, and has each carried out by a process of its own.

That process holds the claim. This one only keeps count, and gives a run back whose process has died.
"""

import fcntl
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from counterfoil.connect import connect
from counterfoil.errors import CounterfoilError, Unavailable
from counterfoil.home import Home
from counterfoil.identity import random_id, record_to_dict
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.runner.snapshots import remove
from counterfoil.serving.logs import configure_logging
from counterfoil.v1.dispatcher_pb2 import QUEUE_STATE_CLAIMED, QUEUE_STATE_WAITING
from counterfoil.v1.queue_pb2 import ClaimRunRequest, ReleaseClaimRequest, RunClaim
from counterfoil.worker.settings import WorkerSettings

log = logging.getLogger("counterfoil.worker")

# It also pauses after each claim, which spreads a burst of runs over the workers.
_POLL_SECONDS = 0.5
_RUN_COMMAND = (sys.executable, "-P", "-m", "counterfoil.worker.queue.run_process")


def _lock(folder: Path) -> int:
    """Raises BlockingIOError while any process that works in it lives."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise
    return descriptor


def _make_locked(folder: Path) -> int:
    """It joins the claims already locked, or another worker could remove it as unused."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix="claim-", dir=folder.parent.parent))
    descriptor = _lock(draft)
    draft.rename(folder)
    return descriptor


def _remove_unused(claims: Path) -> None:
    """Each claim has a folder, with its project in it. Other workers may share the home."""
    for folder in claims.glob("*"):
        with suppress(BlockingIOError, FileNotFoundError):
            descriptor = _lock(folder)
            remove(folder)
            os.close(descriptor)


@dataclass(frozen=True)
class _RunProcess:
    claim: RunClaim
    process: "subprocess.Popen[bytes]"


class Pool:
    def __init__(self, connection: Connection, settings: WorkerSettings, stopping: threading.Event) -> None:
        self._connection, self._settings, self._stopping = connection, settings, stopping
        self._claims = settings.home / "claims"
        self._running: list[_RunProcess] = []
        # Its id changes only once it has been answered, so a reply that is lost strands no run.
        self._request = ClaimRunRequest(
            claim_id=random_id("claim"),
            worker=f"{socket.gethostname()}/{os.getpid()}",
            run_id=settings.own_run.run_id if settings.own_run else "",
        )

    def _start(self, claim: RunClaim) -> None:
        settings, locks = self._settings, []
        if not settings.own_run:
            settings = settings.model_copy(update={"home": self._claims / claim.id})
            locks.append(_make_locked(settings.home))
        try:
            process = subprocess.Popen(
                _RUN_COMMAND,
                env=settings.environment(),
                stdin=subprocess.PIPE,
                pass_fds=locks,
                start_new_session=True,
            )
        finally:
            for lock in locks:
                os.close(lock)
        self._running.append(_RunProcess(claim, process))
        log.info("Run %s is claimed", claim.run.run_id)
        assert process.stdin is not None
        # The pipe stays open. Its closing tells that process that this one has been killed.
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(record_to_dict(claim)).encode() + b"\n")
            process.stdin.flush()

    def _reap(self) -> None:
        for each in [each for each in self._running if each.process.poll() is not None]:
            status, run_id = each.process.returncode, each.claim.run.run_id
            if status:
                detail = f"Its worker's process ended with status {status}."
                log.warning("Run %s: %s", run_id, detail)
                request = ReleaseClaimRequest(
                    run_id=run_id,
                    claim_id=each.claim.id,
                    state=QUEUE_STATE_WAITING,
                    failed=True,
                    detail=detail,
                )
                self._connection.queue.ReleaseClaim(request)
            assert each.process.stdin is not None
            with suppress(BrokenPipeError):
                each.process.stdin.close()
            self._running.remove(each)
            _remove_unused(self._claims)

    def _step(self) -> None:
        self._reap()
        if len(self._running) >= self._settings.slots:
            return
        response = self._connection.queue.ClaimRun(self._request)
        if response.HasField("claim"):
            self._request.claim_id = random_id("claim")
            self._start(response.claim)
        elif self._request.run_id:
            state = self._connection.get_run(self._request.run_id).queue.state
            if state not in (QUEUE_STATE_WAITING, QUEUE_STATE_CLAIMED):
                self._stopping.set()

    def serve(self) -> None:
        _remove_unused(self._claims)
        log.info("worker %s takes %d runs at once", self._request.worker, self._settings.slots)
        try:
            while not self._connection.home_lost.is_set():
                _through_outage(self._step)
                if self._stopping.wait(_POLL_SECONDS):
                    break
        finally:
            log.info("worker drains")
            for each in self._running:
                each.process.terminate()
            for each in self._running:
                each.process.wait()
        _through_outage(self._reap)


def _through_outage(work: Callable[[], None]) -> None:
    try:
        with plain_errors():
            work()
    except Unavailable as error:
        log.warning("%s", error)


def main() -> int:
    configure_logging("worker")
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    try:
        settings = WorkerSettings.received()

        def serve() -> None:
            with connect(Home(settings.home), settings.server) as connection:
                Pool(connection, settings, stopping).serve()

        if settings.own_run:
            serve()
        # A deployment's worker may start before its dispatcher does.
        while not (settings.own_run or stopping.is_set()):
            _through_outage(serve)
            stopping.wait(_POLL_SECONDS)
    except CounterfoilError as error:
        print(error, file=sys.stderr)
        return 2
    log.info("worker has left")
    return 0


if __name__ == "__main__":
    sys.exit(main())
