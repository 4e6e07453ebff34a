"""An agent's traffic to allowed hosts and the suite's services: logged, and never to Counterfoil's own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from counterfoil.identity import random_id
from counterfoil.v1.ledger_pb2 import SESSION_KIND_GUARD, Operation, Session
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_HOST_NOT_ALLOWED, Visit
from counterfoil_submitter.exchanges import NoReply
from counterfoil_submitter.ledger import Ledger
from counterfoil_submitter.refusals import Refused, plain
from counterfoil_submitter.routing import Target

_PATH_CHARACTERS = 2000
# As nginx logs it.
_CALLER_LEFT = 499


def _port(address: str) -> int | None:
    port = address.rpartition(":")[2]
    return int(port) if port.isdecimal() else None


class Visits:
    def __init__(self, ledger: Ledger, service_addresses: Iterable[str]) -> None:
        self._ledger = ledger
        # By port alone, since any name can be made to resolve to this machine.
        self._closed_ports = set(filter(None, map(_port, service_addresses)))

    def admit(self, session: Session, host: str, method: str) -> None:
        """A guarded program may reach any host, and its statement says which it did."""
        if session.kind != SESSION_KIND_GUARD and _port(host) in self._closed_ports:
            raise Refused(
                REFUSAL_REASON_HOST_NOT_ALLOWED, f"{host} has the port of one of Counterfoil's services."
            )
        visit = Visit(id=random_id("visit"), session_id=session.id, host=host, method=method)
        self._ledger.submit(Operation(visit=visit))

    @asynccontextmanager
    async def to_service(
        self, session: Session, service: str, target: Target
    ) -> AsyncIterator[Callable[[int], Awaitable[None]]]:
        """Gives what to call with the answer's status. A visit with none is one that the service failed."""
        visit = Visit(
            id=random_id("visit"),
            session_id=session.id,
            host=target.host,
            method=target.method,
            service=service,
            path=plain(target.path_and_query, _PATH_CHARACTERS),
        )

        async def answered(status: int) -> None:
            visit.status = status
            await self._ledger.transact(Operation(visit=visit))

        try:
            yield answered
        except NoReply:
            if not visit.HasField("status"):
                await self._ledger.transact(Operation(visit=visit))
            raise
        except asyncio.CancelledError:
            if not visit.HasField("status"):
                visit.status = _CALLER_LEFT
                self._ledger.submit(Operation(visit=visit))
            raise
