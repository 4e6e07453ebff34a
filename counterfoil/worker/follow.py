"""Sees a planned run through: its keys, its runner, its reviewers, and at the end its folder."""

import fcntl
import tempfile
import time
from pathlib import Path
from typing import Protocol

from counterfoil.errors import Conflict, Unavailable
from counterfoil.project.isolation import CHECK_NAME
from counterfoil.project.load import Project
from counterfoil.rpc.connection import Connection
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, ListEventsRequest, Run
from counterfoil.v1.run_pb2 import Event, Evidence, Readiness
from counterfoil.worker.reviewers.loop import reviewing
from counterfoil.worker.runner_process import Runner

# How soon a runner that has died is noticed.
_LOOK_SECONDS = 1.0
_GATHER_SECONDS = 0.05


class Watcher(Protocol):
    def event(self, event: Event) -> None: ...

    def trouble(self, text: str) -> None: ...


class Interrupted(Unavailable):
    """The run stopped before its end. All that it did is on record."""


class Paused(Interrupted):
    """The run stopped by itself, for a cause that a person can mend."""


def _follow(connection: Connection, run_id: str, runner: Runner, watcher: Watcher) -> Run:
    request = ListEventsRequest(run_id=run_id, wait_seconds=_LOOK_SECONDS)
    while True:
        runner_gone = runner.process.poll() is not None
        found = connection.dispatcher.ListEvents(request)
        for event in found.events:
            watcher.event(event)
            request.after_sequence = event.sequence
        if found.events:
            # A busy run has news at every moment, and asking for each piece would slow it down.
            time.sleep(0 if found.run.status == RUN_STATUS_SEALED else _GATHER_SECONDS)
            continue
        if found.run.status == RUN_STATUS_SEALED:
            return found.run
        if runner_gone and found.run.pause_reason and runner.process.returncode == 0:
            raise Paused(f"Run {run_id} has paused: {found.run.pause_reason}")
        if runner_gone:
            raise Interrupted(f"Run {run_id} was interrupted: {runner.last_words()}")


def see_through(
    connection: Connection, project: Project, run: Run, runner: Runner, watcher: Watcher, flags: str = ""
) -> Run:
    """Returns the sealed run. However this ends, the submitter goes on until what was sent is settled."""
    for check in connection.artifacts.read_record(run.readiness_digest, Readiness).checks:
        if check.name == CHECK_NAME and check.status == "UNKNOWN":
            watcher.trouble(f"Isolation is keys_only. {check.detail}")
        elif check.status == "BLOCKED":
            watcher.trouble(f"Not ready: {check.detail} {check.remedy}")
    with (
        reviewing(connection, project, run, runner.binding_id, watcher.trouble, flags),
        runner.playing(run.run_id),
    ):
        return _follow(connection, run.run_id, runner, watcher)


def export_run(connection: Connection, run: Run) -> Path:
    """The run's folder in the home. It is written once, whole or not at all, and never written over."""
    from counterfoil.reports.folder import read_run
    from counterfoil.reports.writer import write_reports

    folder = connection.home.run_folder(run.run_id)
    if folder.exists():
        return folder
    if run.status != RUN_STATUS_SEALED:
        raise Conflict(f"Run {run.run_id} has not finished, so it has no folder. See: counterfoil runs")
    listing = connection.artifacts.read(run.evidence_digest)
    evidence = connection.artifacts.read_record(run.evidence_digest, Evidence)
    folder.parent.mkdir(exist_ok=True)
    with (
        connection.home.lock(f"export-{run.run_id}").open("ab") as lock,
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=".writing-") as scratch,
    ):
        # The console may ask for it at the very moment that the run's own command does.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder
        draft = Path(scratch) / run.run_id
        records = (evidence.manifest, evidence.readiness, *evidence.bundles, *evidence.judgments)
        connection.artifacts.write_out([*records, *evidence.artifacts], draft)
        (draft / "evidence.json").write_bytes(listing)
        write_reports(read_run(draft))
        draft.rename(folder)
    return folder
