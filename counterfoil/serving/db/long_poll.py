"""Calls that wait for the tables to change. However many, they take one reader for part of the time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

Look = Callable[[sa.Connection], Any]

# Another replica's commits make no sound here, so there is also a round this often.
_RECHECK_SECONDS = 0.5
# And none sooner than this after the last, however busy the writer is.
_QUIET_SECONDS = 0.02
# Nor sooner than this many times as long as the last one took.
_REST = 3


class Waiters:
    def __init__(self, read: Callable[[Look], Awaitable[Any]]) -> None:
        self._read = read
        self._looks: dict[asyncio.Future[None], Look] = {}
        self._rounds: asyncio.Task[None] | None = None
        self.changed = asyncio.Event()

    async def wait(self, look: Look, seconds: float) -> None:
        """Until `look` gives something true or cannot be made, or the time is up."""
        woken = asyncio.get_running_loop().create_future()
        self._looks[woken] = look
        # A change may have come between the caller's own look and now.
        self.changed.set()
        if self._rounds is None or self._rounds.done():
            self._rounds = asyncio.create_task(self._make_rounds())
        try:
            await asyncio.wait([woken], timeout=seconds)
        finally:
            self._looks.pop(woken, None)

    async def _make_rounds(self) -> None:
        rest = 0.0
        while self._looks:
            await asyncio.sleep(max(rest, _QUIET_SECONDS))
            self.changed.clear()
            rest = _REST * await self._make_round(dict(self._looks))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), _RECHECK_SECONDS)

    async def _make_round(self, looks: dict[asyncio.Future[None], Look]) -> float:
        def look_for_all(connection: sa.Connection) -> tuple[list[asyncio.Future[None]], float]:
            began = time.monotonic()
            return [woken for woken, look in looks.items() if look(connection)], time.monotonic() - began

        try:
            satisfied, seconds = await self._read(look_for_all) if looks else ([], 0.0)
        except Exception:  # noqa: BLE001 - each then looks for itself, and meets its own error
            satisfied, seconds = list(looks), 0.0
        for woken in satisfied:
            self._looks.pop(woken, None)
            woken.set_result(None)
        return seconds

    async def close(self) -> None:
        if self._rounds:
            self._rounds.cancel()
            await asyncio.wait([self._rounds])
