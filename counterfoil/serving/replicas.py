"""The replicas that one address stands for, as they come and go."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

_RESOLVE_SECONDS = 1.0

Work = Callable[[str], Coroutine[Any, Any, None]]


async def resolve(address: str) -> set[str]:
    found = set()
    for host, _, port in (each.rpartition(":") for each in address.split(",")):
        for *_, place in await asyncio.get_running_loop().getaddrinfo(
            host.strip("[]"), port, type=socket.SOCK_STREAM
        ):
            found.add(f"[{place[0]}]:{port}" if ":" in str(place[0]) else f"{place[0]}:{port}")
    return found


async def for_each_replica(address: str, work: Work) -> None:
    """Runs until it is cancelled. A replica's work is cancelled when the address no longer names it."""
    if address.startswith("unix:"):
        return await work(address)
    tasks: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            try:
                present = await resolve(address)
            except OSError as error:
                log.warning("The replicas at %s cannot be found: %s", address, error)
            else:
                for gone in tasks.keys() - present:
                    tasks.pop(gone).cancel()
                for new in present - tasks.keys():
                    tasks[new] = group.create_task(work(new))
            await asyncio.sleep(_RESOLVE_SECONDS)
