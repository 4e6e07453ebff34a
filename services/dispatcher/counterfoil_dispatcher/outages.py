"""Goes on through a service's short absence."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from counterfoil.errors import Unavailable
from counterfoil.rpc.errors import plain_errors

log = logging.getLogger(__name__)

T = TypeVar("T")

# A service that stays away longer than this interrupts the run, which can be resumed.
_OUTAGE_SECONDS = 90.0
_RETRY_SECONDS = 1.0


async def despite_outages(work: Callable[[], Awaitable[T]]) -> T:
    give_up = None
    while True:
        try:
            with plain_errors():
                return await work()
        except Unavailable as error:
            give_up = give_up or time.monotonic() + _OUTAGE_SECONDS
            if time.monotonic() > give_up:
                raise
            log.warning("Trying again: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
