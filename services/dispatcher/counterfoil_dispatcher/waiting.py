"""Waits for one thing, unless another comes first."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


async def until(work: Awaitable[T], stop: Awaitable[object]) -> T | None:
    """The work's result, or None if `stop` ends first. Neither outlives this, and an error is raised."""
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop)
    both: set[asyncio.Future[Any]] = {working, stopping}
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        stopping.result()
        return None
    finally:
        working.cancel()
        stopping.cancel()
        await asyncio.gather(*both, return_exceptions=True)
