"""The dispatcher's end of a runner's stream."""

import asyncio

from counterfoil.v1.runner_pb2 import ConnectResponse, TurnOrder, TurnReport


class RunnerLink:
    def __init__(self, binding_id: str) -> None:
        # The keys and upstreams of the command that started the runner.
        self.binding_id = binding_id
        # None ends the stream.
        self.orders: asyncio.Queue[ConnectResponse | None] = asyncio.Queue()
        self._reports: dict[str, asyncio.Future[TurnReport]] = {}
        # The turns that the runner has been given, and whose ends are not yet on record.
        self.running_turns: set[str] = set()

    def has(self, turn_id: str) -> bool:
        return turn_id in self._reports

    def order(self, order: TurnOrder) -> None:
        self._reports[order.turn_id] = asyncio.get_running_loop().create_future()
        self.orders.put_nowait(ConnectResponse(order=order))

    def stop(self, turn_id: str) -> None:
        self.orders.put_nowait(ConnectResponse(stop_turn_id=turn_id))

    def receive(self, report: TurnReport) -> None:
        awaited = self._reports.get(report.turn_id)
        if awaited and not awaited.done():
            awaited.set_result(report)

    def report(self, turn_id: str) -> "asyncio.Future[TurnReport]":
        """It can be asked for again, should applying it fail."""
        return self._reports[turn_id]

    def forget(self, turn_id: str) -> None:
        self._reports.pop(turn_id, None)
        self.running_turns.discard(turn_id)
