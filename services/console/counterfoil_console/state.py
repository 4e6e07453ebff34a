"""What the console's process has. It keeps no record of its own."""

import threading
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from counterfoil.api.ledger.lookups import Lookups
from counterfoil.rpc.connection import Connection
from counterfoil.serving.console_settings import ConsoleSettings
from counterfoil_console.access import Door
from counterfoil_console.files import FileCache
from counterfoil_console.plans import Plan, read_plan

if TYPE_CHECKING:
    from collections.abc import Callable

_PLANS_KEPT = 32


@dataclass
class Console:
    settings: ConsoleSettings
    connection: Connection
    door: Door
    files: FileCache
    # Keys stay registered while the console runs, so a task that was found is watched to its end.
    lookups: Lookups
    looking_up: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def plan(self) -> "Callable[[str], Plan]":
        """By the digest of its manifest."""
        return lru_cache(_PLANS_KEPT)(partial(read_plan, self.connection.artifacts))


async def _console(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


TheConsole = Annotated[Console, Depends(_console)]
