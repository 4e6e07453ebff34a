"""What every launcher does, and the process launcher: as the user, without the keys, but unconfined."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from counterfoil.errors import CounterfoilError

SANDBOX, KEYS_ONLY = "sandbox", "keys_only"
# For scripts that stand between a runner and its agent: no variable, folder or package affects them.
BARE_PYTHON = (sys.executable, "-I", "-S")

_REAPER = Path(__file__).with_name("reaper.py")


class Unconfined(CounterfoilError):
    """A run that was frozen with a sandbox has none now."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"it needs a sandbox, and {problem}. No agent ran without one.")


@dataclass(frozen=True)
class LaunchSpec:
    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


# Gives the process, with its three streams piped. After the block it and all its children are gone.
Launcher = Callable[[LaunchSpec], AbstractAsyncContextManager[asyncio.subprocess.Process]]


class _ExitProtocol(asyncio.subprocess.SubprocessStreamProtocol):
    """Tells of the exit itself. `Process.wait` also waits for the pipes, which may never be emptied."""

    def __init__(self) -> None:
        super().__init__(limit=1 << 16, loop=asyncio.get_running_loop())
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


@asynccontextmanager
async def launch_process(
    launch: LaunchSpec, pass_fds: Sequence[int] = ()
) -> AsyncIterator[asyncio.subprocess.Process]:
    """`pass_fds` are descriptors for the command to inherit."""
    loop = asyncio.get_running_loop()
    theirs, ours = os.pipe()
    with os.fdopen(ours, "wb") as lifeline:
        try:
            transport, streams = await loop.subprocess_exec(
                _ExitProtocol,
                *(*BARE_PYTHON, str(_REAPER), str(theirs), *launch.command),
                cwd=launch.folder,
                env=launch.environment,
                pass_fds=[theirs, *pass_fds],
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        try:
            yield asyncio.subprocess.Process(transport, streams, loop)
        finally:
            lifeline.close()
            await streams.exited.wait()
            transport.close()
