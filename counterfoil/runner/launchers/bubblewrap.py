"""The bubblewrap launcher: no network but the proxy, and no files but those of a view."""

import asyncio
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from counterfoil.errors import CounterfoilError
from counterfoil.runner.launchers.forwarding import Address, forward_connections
from counterfoil.runner.launchers.process import BARE_PYTHON, LaunchSpec, launch_process
from counterfoil.runner.sandbox.view import FilesystemView

# The folders of a session that its agent may write to.
WRITABLE = ("workspace", "home", "tmp")

_ENTRYPOINT = Path(__file__).with_name("sandbox_entrypoint.py")
# The entry point takes it off again. LD_PRELOAD and its kin must not reach what runs outside the sandbox.
_VARIABLE_PREFIX = "COUNTERFOIL_INSIDE_"
_START_SECONDS = 60
_CONFINEMENT = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-cgroup-try"),
    *("--unshare-uts", "--hostname", "localhost"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)


class NoSandbox(CounterfoilError):
    """It could not be set up, so its command was not started."""


def machine_has_sandbox() -> bool:
    """Whether bubblewrap starts here at all, whatever an agent is shown."""
    program = shutil.which("bwrap")
    if sys.platform != "linux" or program is None:
        return False
    mounts = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    command = [program, *_CONFINEMENT, *mounts, "--", *BARE_PYTHON, "-c", ""]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


@dataclass(frozen=True)
class Sandbox:
    view: FilesystemView
    # Readable as a whole. It has the WRITABLE folders.
    session: Path
    # None: it can reach nothing at all.
    proxy: Address | None
    # Where that is found inside, if not at the same address.
    inner_address: Address | None = None

    def _mounts(self) -> Iterator[tuple[str | Path, ...]]:
        yield "--proc", "/proc", "--dev", "/dev"
        # Some programs write to these two whatever TMPDIR says.
        for name, place in (("system-tmp", "/tmp"), ("shared-memory", "/dev/shm")):
            (self.session / name).mkdir(exist_ok=True)
            yield "--bind", self.session / name, place
        covered = []
        for path, shown in self.view.layers:
            if shown:
                yield "--ro-bind-try", path, path
            elif path.is_dir():
                covered.append(path)
                yield "--tmpfs", path
            else:
                yield "--ro-bind", "/dev/null", path
        yield from (("--dir", path) for path in self.view.empty_folders)
        yield from (("--symlink", target, path) for path, target in self.view.links.items())
        yield "--ro-bind", self.session, self.session
        yield from (("--bind", self.session / name, self.session / name) for name in WRITABLE)
        yield from (("--remount-ro", path) for path in (*covered, Path("/dev"), Path("/")))

    def _command(self, launch: LaunchSpec, channel: int) -> list[str]:
        program = shutil.which("bwrap")
        if program is None:
            raise NoSandbox("bubblewrap (bwrap) is not installed")
        mounts = [word for mount in self._mounts() for word in mount]
        inner_address = self.inner_address or self.proxy or ("127.0.0.1", 0)
        entrypoint = (*BARE_PYTHON, _ENTRYPOINT, channel, *inner_address, _VARIABLE_PREFIX)
        words = (
            program,
            *_CONFINEMENT,
            *mounts,
            "--chdir",
            launch.folder,
            "--",
            *entrypoint,
            *launch.command,
        )
        return [str(word) for word in words]

    @asynccontextmanager
    async def launch_in_sandbox(self, launch: LaunchSpec) -> AsyncIterator[asyncio.subprocess.Process]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # What runs outside the sandbox must not start in a folder that the agent has filled.
            variables = {_VARIABLE_PREFIX + name: value for name, value in launch.environment.items()}
            outside = LaunchSpec(self._command(launch, theirs.fileno()), Path("/"), variables)
            async with launch_process(outside, [theirs.fileno()]) as process:
                theirs.close()
                listener = await _receive_listener(ours, process)
                if self.proxy is None:
                    listener.close()
                    yield process
                else:
                    async with forward_connections(listener, self.proxy):
                        yield process


async def _receive_listener(channel: socket.socket, process: asyncio.subprocess.Process) -> socket.socket:
    """The socket that the sandbox's entry point opened."""
    assert process.stderr is not None
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), _START_SECONDS)
    except TimeoutError:
        raise NoSandbox(f"bubblewrap did not start within {_START_SECONDS} s") from None
    finally:
        loop.remove_reader(channel)
    if descriptors := socket.recv_fds(channel, 1, 1)[1]:
        return socket.socket(fileno=descriptors[0])
    reason = (await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2]
    raise NoSandbox(f"bubblewrap did not start ({reason[:300] or 'it gave no reason'})")
