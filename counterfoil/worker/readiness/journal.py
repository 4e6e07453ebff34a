"""Are holds and receipts durable here? The rehearsal takes seconds, so an ordinary run skips it."""

import asyncio
import sys
from collections.abc import Iterator
from functools import partial

from counterfoil.errors import CounterfoilError
from counterfoil.home import Home
from counterfoil.worker.readiness.checks import (
    BLOCKED,
    ONE_MONTH,
    READY,
    CheckResult,
    PlannedCheck,
    RunScope,
    cases_of,
)
from counterfoil.worker.readiness.environments import program_state

_PASSED = (
    "On the practice provider, with services of their own on this home's disk, holds and receipts outlived "
    "a killed ledger, a cap held under concurrent purchases, and no disconnect bought anything twice."
)


def _rehearse(home: Home) -> CheckResult:
    import httpx

    from counterfoil.worker.readiness.rehearsal import PromiseBroken, rehearse

    seen: list[str] = []
    try:
        rehearse(home.root / "rehearsals", seen)
    except PromiseBroken as broken:
        remedy = "Spend no money from this home. Try one on a local disk with --home, and report this."
        return CheckResult(BLOCKED, f"In the rehearsal it was not so that {broken}.", remedy, {"seen": seen})
    except (CounterfoilError, OSError, httpx.HTTPError) as error:
        remedy = f"See that {home.root} can be written and has room, or choose another with --home."
        return CheckResult(
            BLOCKED, f"The rehearsal broke off: {error}", remedy, {"seen": seen}, "environment"
        )
    return CheckResult(READY, _PASSED, evidence={"seen": seen})


def plan(scope: RunScope) -> Iterator[PlannedCheck]:
    home = scope.connection.home
    perform = partial(asyncio.to_thread, _rehearse, home)
    depends_on = [program_state(sys.executable), home.root.stat().st_dev]
    yield PlannedCheck(
        "journal",
        "The ledger and submitter",
        "harness",
        cases_of(scope.purchases),
        perform,
        depends_on,
        ttl=ONE_MONTH,
        slow=True,
    )
