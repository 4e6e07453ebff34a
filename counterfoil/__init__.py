"""Counterfoil evaluates AI agents whose actions cost money.

    run = counterfoil.evaluate("ads.yaml", budget="20")
    run.records()

Each name is imported when it is first used, so importing this package loads and changes nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from counterfoil.api.client import Client
    from counterfoil.api.results import ComparisonResult, RunResult
    from counterfoil.api.shortcuts import compare, evaluate, load_run
    from counterfoil.errors import (
        Conflict,
        CounterfoilError,
        InputError,
        NotFound,
        NothingLeft,
        RunInterrupted,
        RunPaused,
        RunStopped,
        Unavailable,
    )
    from counterfoil.worker.listener import Listener, RunEvent, RunStart

__all__ = [
    "Client",
    "ComparisonResult",
    "Conflict",
    "CounterfoilError",
    "InputError",
    "Listener",
    "NotFound",
    "NothingLeft",
    "RunEvent",
    "RunInterrupted",
    "RunPaused",
    "RunResult",
    "RunStart",
    "RunStopped",
    "Unavailable",
    "compare",
    "evaluate",
    "load_run",
]

# The lightest first.
_MODULES = ("errors", "worker.listener", "api.client", "api.results", "api.shortcuts")


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
