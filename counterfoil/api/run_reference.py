"""The ways in which a caller can name a run."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    # Commands that only ask the ledger would wait for the reports' modules to load.
    from counterfoil.api.results import RunResult

# A result, a folder, an id, or the start of an id.
RunRef = Union["RunResult", str, os.PathLike[str]]


def run_id_of(run: RunRef) -> str:
    # A result is a path too, but a detached one has no folder.
    return run.run_id if hasattr(run, "run_id") else Path(run).name
