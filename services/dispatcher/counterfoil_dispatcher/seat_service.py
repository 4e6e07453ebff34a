"""Joins a launcher to each of its pods. A pod comes to a port of its own, where nothing else is served."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import Conflict, Denied, InputError
from counterfoil.rpc.errors import Context, Unrecognised, pass_in
from counterfoil.serving.artifact_service import ArtifactService, digests_read_by
from counterfoil.serving.listening import listen, new_server
from counterfoil.serving.settings import Settings
from counterfoil.v1 import runner_pb2
from counterfoil.v1 import runner_pb2_grpc as rpc
from counterfoil.v1.artifacts_pb2_grpc import add_ArtifactServiceServicer_to_server


@dataclass
class _Seat:
    # None ends the stream.
    to_pod: asyncio.Queue[runner_pb2.ConnectResponse | None] = field(default_factory=asyncio.Queue)
    to_launcher: asyncio.Queue[runner_pb2.HoldSeatResponse | None] = field(default_factory=asyncio.Queue)
    # The digests that its orders have named. The store also has other agents' work, and the answers.
    readable: set[str] = field(default_factory=set)
    taken: bool = False

    def order(self, order: runner_pb2.TurnOrder) -> None:
        trees = (order.workspace, order.agent_home, order.project)
        self.readable |= {order.config_digest, order.setup_digest}
        self.readable |= {ref.digest for tree in trees for ref in tree.files}
        self.to_pod.put_nowait(runner_pb2.ConnectResponse(order=order))


class Seats(rpc.LauncherServiceServicer, rpc.RunnerServiceServicer):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_secret: dict[str, _Seat] = {}

    def _seat(self, secret: str) -> _Seat:
        if secret not in self._by_secret:
            raise Unrecognised("No seat has this credential: its session is over.")
        return self._by_secret[secret]

    def admit(self, method: str, shown: str, request: Any) -> None:
        seat = self._seat(shown)
        if not seat.readable.issuperset(digests_read_by(request)):
            raise Denied("A pod may read only the files of its own orders.")

    async def _ticket(self) -> runner_pb2.Ticket:
        settings = self._settings
        if not settings.pod_address:
            raise Conflict("This dispatcher has no port for pods. Start it with COUNTERFOIL_POD_ADDRESS.")
        host, _, port = settings.proxy_address.split(",")[0].rpartition(":")
        found = await asyncio.get_running_loop().getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        proxy, own = str(found[0][4][0]), settings.pod_address.rpartition(":")[0]
        return runner_pb2.Ticket(
            secret=secrets.token_hex(32),
            dispatcher=settings.pod_address,
            proxy=f"[{proxy}]:{port}" if ":" in proxy else f"{proxy}:{port}",
            closed_addresses=[
                f"{own}:{each.rpartition(':')[2]}" for each in (settings.listen, settings.health) if each
            ],
        )

    async def HoldSeat(
        self, request_iterator: AsyncIterator[runner_pb2.HoldSeatRequest], context: Context
    ) -> AsyncIterator[runner_pb2.HoldSeatResponse]:
        ticket, seat = await self._ticket(), _Seat()

        async def take_orders() -> None:
            async for request in request_iterator:
                seat.order(request.order)
            seat.to_launcher.put_nowait(None)

        self._by_secret[ticket.secret], taking = seat, asyncio.create_task(take_orders())
        try:
            yield runner_pb2.HoldSeatResponse(ticket=ticket)
            while message := await seat.to_launcher.get():
                yield message
        finally:
            del self._by_secret[ticket.secret]
            taking.cancel()
            seat.to_pod.put_nowait(None)

    async def Connect(
        self, request_iterator: AsyncIterator[runner_pb2.ConnectRequest], context: Context
    ) -> AsyncIterator[runner_pb2.ConnectResponse]:
        seat = self._seat(pass_in(context.invocation_metadata() or ()))
        if seat.taken:
            raise Conflict("This seat is taken.")
        seat.taken = True

        async def take_reports() -> None:
            async for request in request_iterator:
                if request.HasField("report"):
                    seat.to_launcher.put_nowait(runner_pb2.HoldSeatResponse(report=request.report))
            seat.to_pod.put_nowait(None)

        seat.to_launcher.put_nowait(runner_pb2.HoldSeatResponse(arrived=True))
        taking = asyncio.create_task(take_reports())
        try:
            while message := await seat.to_pod.get():
                yield message
        finally:
            taking.cancel()
            seat.to_launcher.put_nowait(None)


@asynccontextmanager
async def seating(settings: Settings, artifacts: ArtifactStore) -> AsyncIterator[Seats]:
    seats = Seats(settings)
    if not settings.pod_address:
        yield seats
        return
    if not (settings.credentials and settings.proxy_address):
        raise InputError("A port for pods needs COUNTERFOIL_CREDENTIALS and COUNTERFOIL_PROXY_ADDRESS.")
    server = new_server(seats.admit)
    rpc.add_RunnerServiceServicer_to_server(seats, server)
    add_ArtifactServiceServicer_to_server(ArtifactService(artifacts), server)
    await listen(server, settings.pod_address, settings.credentials)
    try:
        yield seats
    finally:
        await server.stop(None)
