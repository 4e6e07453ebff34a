"""Finds the run that `--reuse` names, verifies its folder, and gives its recording to the services."""

import io
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from counterfoil.artifacts.trees import tree_of
from counterfoil.errors import InputError, NotFound
from counterfoil.identity import digest_of_bytes, record_to_json
from counterfoil.money import MAX_UNITS, MICROS_PER_UNIT, format_money
from counterfoil.reports.folder import RunFolder, slot_of
from counterfoil.reports.recording import answer_of, digests_in, files_by_digest, recording_of
from counterfoil.reports.safe_text import pluralize
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.paging import pages
from counterfoil.v1 import run_terms
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_SEALED, ListRunsRequest, Run
from counterfoil.v1.ledger_pb2 import Reuse, TrialRecording
from counterfoil.v1.reuse import recording_path
from counterfoil.worker.listener import Listener
from counterfoil.worker.requests import RunRequest
from counterfoil.worker.run_folders import export_run, folder_of, read_verified_run

LAST = "last"
# A hint is not worth reading a long history for.
_RUNS_SEARCHED_FOR_HINT = 50


def _newest_runs(connection: Connection) -> Iterator[Run]:
    for page in pages(connection.dispatcher.ListRuns, ListRunsRequest(limit=_RUNS_SEARCHED_FOR_HINT)):
        yield from page.runs


def _last_run(connection: Connection, request: RunRequest, searched: int | None = None) -> Run | None:
    """The newest whole run of the same suite that has one of the agents."""
    alike = (
        run
        for run in islice(_newest_runs(connection), searched)
        if run.status == RUN_STATUS_SEALED
        and run.suite_id == request.suite_id
        and run.kind not in run_terms.PARTIAL_KINDS
        and not set(run.agent_ids).isdisjoint(request.agent_ids)
    )
    last = next(alike, None)
    # An offline run has nothing that its source lacks, and lacks all that came after a miss.
    while last and (reuse := connection.manifest_of(last).spec.reuse).offline:
        try:
            last = connection.get_run(reuse.run_id)
        except NotFound:
            break
    return last


def _folder(connection: Connection, request: RunRequest, name: str | os.PathLike[str]) -> Path:
    if name != LAST:
        return folder_of(connection, os.fspath(name))
    if (last := _last_run(connection, request)) is None:
        raise NotFound(
            f"--reuse last: there is no finished run of {request.suite_id} with these agents here. "
            "Give a run's folder, or run without --reuse."
        )
    return export_run(connection, last)


def _recordings(source: RunFolder, request: RunRequest) -> dict[str, TrialRecording]:
    """Of the trials that both runs have, by their paths in the recording."""
    files, agent_ids, case_ids = files_by_digest(source), set(request.agent_ids), set(request.case_ids)
    found = {}
    for trial in source.trials:
        agent_id, repetition, case_id = slot_of(trial.judgment)
        if agent_id in agent_ids and case_id in case_ids and repetition <= request.options["repeat"]:
            found[recording_path(agent_id, repetition, case_id)] = recording_of(trial, files)
    return found


def _upload(connection: Connection, source: RunFolder, recordings: dict[str, TrialRecording]) -> str:
    files = files_by_digest(source)
    needed = {digest for recording in recordings.values() for digest in digests_in(recording)}
    connection.artifacts.put_missing((files[digest] for digest in needed), source.files.open)
    written = {
        path: record_to_json(recording) for path, recording in recordings.items() if recording.exchanges
    }
    tree = tree_of(
        ArtifactRef(relative_path=path, digest=digest_of_bytes(data), size=len(data))
        for path, data in written.items()
    )
    connection.artifacts.put_missing(tree.files, lambda path: io.BytesIO(written[path]))
    return connection.artifacts.put(record_to_json(tree))


def _answer_costs(recordings: dict[str, TrialRecording]) -> list[int]:
    exchanges = (each for recording in recordings.values() for each in recording.exchanges)
    return [answer.reused_from.cost_micros for each in exchanges if (answer := answer_of(each))]


def _describe(run_id: str, recordings: dict[str, TrialRecording], request: RunRequest) -> str:
    costs = _answer_costs(recordings)
    total = format_money(sum(costs), request.project.config.currency)
    planned = len(request.agent_ids) * len(request.case_ids) * request.options["repeat"]
    unanswered = sum(len(each.exchanges) for each in recordings.values()) - len(costs)
    return (
        f"Reusing run {run_id}: for {len(recordings):,} of {pluralize(planned, 'trial')} it has "
        f"{pluralize(len(costs), 'answer')}, which cost {total}."
        + (f" It got no answer to {pluralize(unanswered, 'other request')}." if unanswered else "")
        + (" Offline, nothing is sent." if request.offline else " Any other request is paid for.")
    )


def _suggest_reuse(connection: Connection, request: RunRequest, listener: Listener) -> None:
    if request.parent_run_id or run_terms.PROFILES.get(request.options["profile"]) == run_terms.FULL:
        return
    last = _last_run(connection, request, _RUNS_SEARCHED_FOR_HINT)
    if last is None or last.HasField("pruned_at"):
        return
    if cost := last.spending.charged_micros + last.spending.held_micros + last.spending.reused_micros:
        listener.on_notice(
            f"The answers of run {last.run_id} cost {format_money(cost, last.currency)}. "
            "To pay only for requests that have changed since, add: --reuse last"
        )


def prepare_reuse(connection: Connection, request: RunRequest, listener: Listener) -> Reuse | None:
    """None if the run reuses nothing. It says what is reused, or what could be."""
    name = request.options["reuse"]
    if name is None:
        _suggest_reuse(connection, request, listener)
        return None
    source = read_verified_run(_folder(connection, request, name))
    run_id, currency = source.manifest.run_id, source.manifest.spec.currency
    if currency != request.project.config.currency:
        raise InputError(
            f"Run {run_id} cannot be reused: its costs are in {currency}, and this run's are in "
            f"{request.project.config.currency}. Name another run, or run without --reuse."
        )
    if not (recordings := _recordings(source, request)):
        raise InputError(
            f"Run {run_id} cannot be reused: it has no trial of these agents on these cases. "
            "Name another run, or run without --reuse."
        )
    listener.on_notice(_describe(run_id, recordings, request))
    return Reuse(
        run_id=run_id,
        recording_digest=_upload(connection, source, recordings),
        offline=request.offline,
        mean_trial_micros=min(sum(_answer_costs(recordings)) // len(recordings), MAX_UNITS * MICROS_PER_UNIT),
    )
