"""Calls that wait for the tables to change. However many, they take one reader for part of the time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

Condition = Callable[[sa.Connection], Any]

# Another replica's commits raise no event here, so conditions are also checked this often.
_RECHECK_SECONDS = 0.5
# And none sooner than this after the last, however busy the writer is.
_MIN_INTERVAL_SECONDS = 0.02
# Nor sooner than this many times as long as the last one took.
_PAUSE_FACTOR = 3


class LongPolls:
    def __init__(self, read: Callable[[Condition], Awaitable[Any]]) -> None:
        self._read = read
        self._conditions: dict[asyncio.Future[None], Condition] = {}
        self._polling: asyncio.Task[None] | None = None
        self.changed = asyncio.Event()

    async def wait(self, condition: Condition, seconds: float) -> None:
        """Until `condition` gives something true or fails, or the time is up."""
        woken = asyncio.get_running_loop().create_future()
        self._conditions[woken] = condition
        # A change may have come between the caller's own check and now.
        self.changed.set()
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([woken], timeout=seconds)
        finally:
            self._conditions.pop(woken, None)

    async def _poll(self) -> None:
        pause = 0.0
        while self._conditions:
            await asyncio.sleep(max(pause, _MIN_INTERVAL_SECONDS))
            self.changed.clear()
            pause = _PAUSE_FACTOR * await self._check_once(dict(self._conditions))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), _RECHECK_SECONDS)

    async def _check_once(self, conditions: dict[asyncio.Future[None], Condition]) -> float:
        def check_all(connection: sa.Connection) -> tuple[list[asyncio.Future[None]], float]:
            began = time.monotonic()
            return [
                woken for woken, condition in conditions.items() if condition(connection)
            ], time.monotonic() - began

        try:
            satisfied, seconds = await self._read(check_all) if conditions else ([], 0.0)
        except Exception:  # noqa: BLE001 - each then checks for itself, and meets its own error
            satisfied, seconds = list(conditions), 0.0
        for woken in satisfied:
            self._conditions.pop(woken, None)
            woken.set_result(None)
        return seconds

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])
