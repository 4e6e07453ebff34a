"""Does the books' promise hold on this machine? The rehearsal takes seconds, so an ordinary run skips it."""

import asyncio
import sys
from collections.abc import Iterator
from functools import partial

from counterfoil.errors import CounterfoilError
from counterfoil.home import Home
from counterfoil.worker.readiness.checks import A_MONTH, BLOCKED, READY, Check, Result
from counterfoil.worker.readiness.places import program_state
from counterfoil.worker.readiness.scope import Scope, cases_of

_PASSED = (
    "On the practice provider, with services of their own on this home's disk, holds and receipts outlived "
    "a killed ledger, a cap held under concurrent purchases, and no disconnect bought anything twice."
)


def _rehearse(home: Home) -> Result:
    import httpx

    from counterfoil.worker.readiness.rehearsal import Broken, rehearse

    seen: list[str] = []
    try:
        rehearse(home.root / "rehearsals", seen)
    except Broken as broken:
        remedy = "Spend no money from this home. Try one on a local disk with --home, and report this."
        return Result(BLOCKED, f"In the rehearsal it was not so that {broken}.", remedy, {"seen": seen})
    except (CounterfoilError, OSError, httpx.HTTPError) as error:
        remedy = f"See that {home.root} can be written and has room, or choose another with --home."
        return Result(BLOCKED, f"The rehearsal broke off: {error}", remedy, {"seen": seen}, "environment")
    return Result(READY, _PASSED, evidence={"seen": seen})


def plan(scope: Scope) -> Iterator[Check]:
    home = scope.connection.home
    perform = partial(asyncio.to_thread, _rehearse, home)
    basis = [program_state(sys.executable), home.root.stat().st_dev]
    yield Check(
        "journal",
        "The ledger and submitter",
        "harness",
        cases_of(scope.purchases),
        perform,
        basis,
        keeps=A_MONTH,
        slow=True,
    )
