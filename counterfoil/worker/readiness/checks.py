"""A check as it is planned, and what comes of it."""

import platform
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

READY, BLOCKED, UNKNOWN = "READY", "BLOCKED", "UNKNOWN"
MACHINE = f"{platform.system()}-{platform.machine()}"
A_MONTH = timedelta(days=30)
# For a result that follows from bytes alone.
FOR_GOOD = timedelta.max

# No check can blame the model: none is called.
Owner = Literal["environment", "harness", "skill", "downstream_service", "fixture"]
Evidence = Mapping[str, object]


@dataclass(frozen=True)
class Result:
    status: str
    detail: str
    remedy: str = ""
    evidence: Evidence = field(default_factory=dict)
    # Where they are not the check's own.
    owner: Owner | None = None
    cases: Sequence[str] | None = None
    regression_passed: bool | None = None


@dataclass(frozen=True)
class Check:
    name: str
    subject: str
    owner: Owner
    cases: Sequence[str]
    perform: Callable[[], Awaitable[Result]]
    # All that the result depends on, as JSON.
    basis: object
    # Empty: every participant.
    agent_ids: Sequence[str] = ()
    environment_id: str = f"client/{MACHINE}"
    # How long a READY result stands while its basis does. None: it is tried for every run.
    keeps: timedelta | None = None
    booked_to: str = "preparation"
    # It takes seconds, so an ordinary run tries it only if it failed the last time.
    slow: bool = False


def known(result: Result) -> Callable[[], Awaitable[Result]]:
    """For what planning the check has shown already."""

    async def perform() -> Result:
        return result

    return perform
