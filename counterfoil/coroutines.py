"""Runs a coroutine for blocking code, whose thread may have an event loop running, as a notebook's has."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """On a thread and a loop of its own. `asyncio.run` would refuse, or replace the caller's loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    async def wait_for_task() -> T:
        return await task

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(wait_for_task())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            # The loop is closed if the coroutine ended at that very moment.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
            raise
