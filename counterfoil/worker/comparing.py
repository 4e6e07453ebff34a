"""Finds runs, and has the judge compare them."""

from collections.abc import Mapping
from pathlib import Path

from counterfoil.errors import Conflict, InputError
from counterfoil.home import Home
from counterfoil.reports.folder import RunFolder, load_run_files
from counterfoil.reports.layout import RunFiles
from counterfoil.reports.measurements import measurement_of
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.verify import inspect_files
from counterfoil.rpc.connection import Connection
from counterfoil.v1.comparison_pb2 import CompareRequest, Comparison
from counterfoil.v1.comparison_pb2_grpc import ComparisonServiceStub
from counterfoil.v1.dispatcher_pb2 import GetRunRequest


def comparer(connection: Connection) -> ComparisonServiceStub:
    return ComparisonServiceStub(connection.channels["judge"])


def present_folder(home: Home, run: str) -> Path | None:
    """The folder that an id or a path names. None when only the dispatcher can tell."""
    if not run:
        raise InputError("A run's id or folder cannot be empty.")
    if Path(run).is_dir():
        return Path(run)
    if "/" in run.rstrip("/"):
        raise InputError(f"{run}: there is no such folder.")
    return home.run_folder(run) if home.run_folder(run).is_dir() else None


def folder_of(connection: Connection, run: str) -> Path:
    if folder := present_folder(connection.home, run):
        return folder
    from counterfoil.worker.follow import export_run

    return export_run(connection, connection.dispatcher.GetRun(GetRunRequest(run_id=run)).run)


def whole_run(folder: Path) -> RunFolder:
    """Nothing is concluded from a folder that is not as it was sealed."""
    files = RunFiles(folder.resolve())
    if problems := inspect_files(files).problems:
        first = problems[0]
        raise Conflict(
            f"{folder} is not as it was sealed, and has {pluralize(len(problems), 'problem')}.\n"
            f"  {first.kind}: {first.path}: {first.message}\n"
            "Restore it from a good copy. `counterfoil inspect` lists every problem."
        )
    return load_run_files(files)


def compare_runs(
    connection: Connection,
    baseline: RunFolder | None,
    candidate: RunFolder,
    *,
    renamed_cases: Mapping[str, str] | None = None,
    renamed_agents: Mapping[str, str] | None = None,
    seed: int | None = None,
) -> Comparison:
    """With no baseline, the candidate's participants. If it refuses, its `refusals` say why."""
    request = CompareRequest(
        baseline=measurement_of(baseline) if baseline else None,
        candidate=measurement_of(candidate),
        renamed_cases=renamed_cases,
        renamed_agents=renamed_agents,
        seed=candidate.manifest.spec.seed if seed is None else seed,
    )
    return comparer(connection).Compare(request).comparison
