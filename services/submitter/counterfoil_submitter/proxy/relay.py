"""Passes on and logs what costs nothing: a provider's free routes, a suite's services, and other hosts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
from aiohttp import web

from counterfoil.identity import random_id
from counterfoil.v1.ledger_pb2 import SESSION_KIND_GUARD, Operation, Session
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_HOST_NOT_ALLOWED, Visit
from counterfoil.v1.submitter_pb2 import ServiceUpstream
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.ledger_client import Ledger
from counterfoil_submitter.proxy.calls import Call
from counterfoil_submitter.refusals import Refused, plain, unreadable
from counterfoil_submitter.requests.routing import Match, Target
from counterfoil_submitter.upstream import (
    Network,
    NoReply,
    Outgoing,
    as_sent,
    end_to_end,
    exchange,
    spell_failure,
)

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


async def _passed_on(call: Call, url: str) -> httpx.Request:
    await call.invite_body()
    headers = as_sent(end_to_end(call.request.headers.items()))
    content = call.request.content.iter_any() if call.request.body_exists else None
    try:
        return httpx.Request(call.target.method, url, headers=headers, content=content)
    except (httpx.InvalidURL, ValueError):
        raise unreadable("its URL is not valid") from None


@dataclass(frozen=True)
class Relay:
    network: Network
    visits: Visits

    async def to_provider(self, call: Call, match: Match) -> None:
        await call.answer(await exchange(self.network, await call.outgoing(match), limits.SEND_SECONDS))

    async def to_file_host(self, call: Call, account: Account) -> None:
        self.visits.admit(call.caller.session, call.target.host, call.target.method)
        await self._stream(
            call, Outgoing(account, call.target, "none", list(call.request.headers.items())).build()
        )

    async def untouched(self, call: Call) -> None:
        self.visits.admit(call.caller.session, call.target.host, call.target.method)
        await self._stream(call, await _passed_on(call, call.target.url))

    async def to_service(self, call: Call, service: ServiceUpstream) -> None:
        """The visit is on the ledger before its caller has the answer, so no judgment can miss it."""
        request = await _passed_on(call, service.url.rstrip("/") + call.target.path_and_query)
        async with self.visits.to_service(call.caller.session, service.name, call.target) as answered:
            await self._stream(call, request, answered)

    async def _stream(
        self, call: Call, request: httpx.Request, answered: Callable[[int], Awaitable[None]] | None = None
    ) -> None:
        try:
            async with self.network.open(request, None) as far:
                if answered:
                    await answered(far.status_code)
                headers = end_to_end(far.headers.multi_items())
                near = await call.begin(web.StreamResponse(status=far.status_code, headers=headers))
                async for piece in far.aiter_raw():
                    await near.write(piece)
                await near.write_eof()
        except httpx.HTTPError as error:
            raise NoReply(spell_failure(error), sent=True) from None
