"""`evaluate`, `load_run` and `compare`: what most programs need, with no Client to make."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from counterfoil.api.client import Client
from counterfoil.api.results import ComparisonResult, RunResult
from counterfoil.api.run_reference import RunRef
from counterfoil.home import home_of_project, nearest_project
from counterfoil.worker.listener import Listener
from counterfoil.worker.options import EvaluationOptions, GateOptions


def evaluate(
    evaluation: str | os.PathLike[str] | Mapping[str, Any],
    *,
    home: str | os.PathLike[str] | None = None,
    server: str | None = None,
    listener: Listener | None = None,
    **options: Unpack[EvaluationOptions],
) -> RunResult:
    """Runs agents over a dataset within `budget`, and judges what they deliver, as `counterfoil eval` does.

    `evaluation` is an evaluation file, or a dict with the same keys. A trial that fails raises nothing.
    """
    if home is None and not isinstance(evaluation, Mapping):
        home = home_of_project(nearest_project(Path(evaluation).resolve().parent))
    return Client(home=home, server=server, listener=listener).runs.evaluate(evaluation, **options)


def load_run(run: RunRef, *, judgment: int | None = None) -> RunResult:
    """By its folder, which needs no service, or by its id in the usual home."""
    return Client().runs.load(run, judgment=judgment)


def compare(
    baseline: RunRef,
    candidate: RunRef | None = None,
    *,
    rename_cases: Mapping[str, str] | None = None,
    rename_agents: Mapping[str, str] | None = None,
    seed: int | None = None,
    **gate: Unpack[GateOptions],
) -> ComparisonResult:
    """Two runs, or the agents of one, as `counterfoil compare` does."""
    return Client().runs.compare(
        baseline, candidate, rename_cases=rename_cases, rename_agents=rename_agents, seed=seed, **gate
    )
