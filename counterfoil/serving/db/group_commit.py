"""Group commit: work that arrives together runs together in one thread, and shares one flush."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from counterfoil.errors import Unavailable

Item = TypeVar("Item")


class GroupCommit(Generic[Item]):
    """`perform` gives one result for each item. If it raises, it is given parts of the same group again."""

    def __init__(
        self, name: str, perform: Callable[[list[Item]], Sequence[Any]], max_size: int = 256
    ) -> None:
        self._perform = perform
        self._max_size = max_size
        self._thread = ThreadPoolExecutor(1, name)
        self._queue: list[tuple[Item, asyncio.Future[Any]]] = []
        self._working: asyncio.Task[None] | None = None

    def add(self, item: Item) -> asyncio.Future[Any]:
        result = asyncio.get_running_loop().create_future()
        self._queue.append((item, result))
        self._working = self._working or asyncio.create_task(self._work())
        return result

    async def _work(self) -> None:
        try:
            while self._queue:
                group, self._queue = self._queue[: self._max_size], self._queue[self._max_size :]
                await self._commit(group)
        finally:
            self._working = None

    async def _commit(self, group: list[tuple[Item, asyncio.Future[Any]]]) -> None:
        items = [item for item, _ in group]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._perform, items)
        except Exception as error:  # noqa: BLE001 - it goes to whoever asked for the work
            if len(group) > 1 and not isinstance(error, Unavailable):
                # Halving finds the item at fault at no cost to a healthy group.
                await self._commit(group[: len(group) // 2])
                await self._commit(group[len(group) // 2 :])
                return
            for _, future in group:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(group, results, strict=True):
            if not future.done():
                future.set_result(result)

    async def close(self) -> None:
        """Finishes what is waiting."""
        if self._working:
            await self._working
        self._thread.shutdown()
