"""A runner's end of its stream to the dispatcher."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import grpc

from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.errors import Unavailable
from counterfoil.rpc.channels import async_channel, blocking_channel
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.run_pb2 import ENDING_INTERRUPTED
from counterfoil.v1.runner_pb2 import ConnectRequest, Hello, TurnOrder, TurnReport
from counterfoil.v1.runner_pb2_grpc import RunnerServiceStub

Take = Callable[[TurnOrder], Awaitable[TurnReport]]
# Gives what takes turns, for as long as one connection lasts.
Host = Callable[[grpc.aio.Channel, RemoteArtifacts], AbstractAsyncContextManager[Take]]

# Seconds between dials that come to nothing. After the last, the run is interrupted.
_PAUSES = (0.5, 1, 1, 2, 4, 8, 15, 15, 15)
# A dial that ends a turn, or lasts this long, has come to something.
_LASTING_SECONDS = 120.0


def here(make: Callable[[RemoteArtifacts], Take]) -> Host:
    @asynccontextmanager
    async def host(_: grpc.aio.Channel, artifacts: RemoteArtifacts) -> AsyncIterator[Take]:
        yield make(artifacts)

    return host


async def write(stream: Any, message: Any) -> None:
    """To a stream that has ended, nothing. Whoever reads it learns why."""
    try:
        await stream.write(message)
    except asyncio.InvalidStateError:
        if not stream.done():
            raise


class Dial:
    def __init__(self, dispatcher: str, hello: Hello, host: Host) -> None:
        self._dispatcher, self._hello, self._host = dispatcher, hello, host
        self._playing: dict[str, asyncio.Task[TurnReport]] = {}
        self._writing = asyncio.Lock()
        self.has_reported = False

    async def _report_on(self, turn_id: str, stream: Any) -> None:
        await asyncio.wait([self._playing[turn_id]])
        turn = self._playing.pop(turn_id)
        with plain_errors():
            report = (
                TurnReport(turn_id=turn_id, ending=ENDING_INTERRUPTED) if turn.cancelled() else turn.result()
            )
            async with self._writing:
                await write(stream, ConnectRequest(report=report))
        self.has_reported = True

    async def _obey(self, stream: Any, take: Take) -> None:
        async def play(order: TurnOrder) -> TurnReport:
            with plain_errors():
                return await take(order)

        async with asyncio.TaskGroup() as in_hand:
            with plain_errors():
                await write(stream, ConnectRequest(hello=self._hello))
                async for response in stream:
                    if response.HasField("order"):
                        self._playing[response.order.turn_id] = in_hand.create_task(play(response.order))
                        in_hand.create_task(self._report_on(response.order.turn_id, stream))
                    elif turn := self._playing.get(response.stop_turn_id):
                        _stop(turn)
            for turn in self._playing.values():
                _stop(turn)

    async def serve(self) -> None:
        """Until the stream ends. No agent outlives it."""
        async with async_channel(self._dispatcher, "dispatcher") as channel:
            with blocking_channel(self._dispatcher, "dispatcher") as for_files:
                async with self._host(channel, RemoteArtifacts(for_files)) as take:
                    await self._obey(RunnerServiceStub(channel).Connect(), take)


def _stop(turn: "asyncio.Task[TurnReport]") -> None:
    if not turn.cancelling():
        turn.cancel()


async def serve_across_replicas(dispatcher: str, hello: Hello, host: Host) -> None:
    """When its dispatcher goes, it dials again, and whichever answers takes the run over."""
    fruitless = 0
    while True:
        dial, began = Dial(dispatcher, hello, host), time.monotonic()
        try:
            return await dial.serve()
        except ExceptionGroup as errors:
            if dial.has_reported or time.monotonic() - began > _LASTING_SECONDS:
                fruitless = 0
            fruitless += 1
            if errors.split(Unavailable)[1] or fruitless > len(_PAUSES):
                raise
            print(f"Dialling again: {errors.exceptions[0]}", flush=True)
        hello.dial += 1
        await asyncio.sleep(_PAUSES[fruitless - 1])
