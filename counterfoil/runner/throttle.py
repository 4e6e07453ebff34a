"""Starts a crowd of agents no faster than the machine can take them.

Hundreds that start together leave the services too little of the processor to answer them in time.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

# As many agents as this never wait.
UNTHROTTLED_AGENTS = 8 * (os.cpu_count() or 1)
_MAX_RUNNABLE = 3 * (os.cpu_count() or 1)
_POLL_SECONDS = 0.01
# Other programs may keep the machine busy for good.
_MAX_WAIT_SECONDS = 2.0


def is_busy() -> bool:
    """Only Linux tells how many threads want a processor at this moment."""
    if sys.platform != "linux":
        return False
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) > _MAX_RUNNABLE


class StartThrottle:
    def __init__(self, busy: Callable[[], bool] = is_busy) -> None:
        self._busy = busy
        self._lock = asyncio.Lock()
        self._running = 0

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        async with self._lock:
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_WAIT_SECONDS):
                    while self._running >= UNTHROTTLED_AGENTS:
                        # First, so that the last one in has begun to show.
                        await asyncio.sleep(_POLL_SECONDS)
                        if not self._busy():
                            break
            self._running += 1
        try:
            yield
        finally:
            self._running -= 1
