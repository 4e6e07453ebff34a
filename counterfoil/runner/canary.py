"""Finds out whether this machine has a sandbox, by trying from inside one what an agent must not do."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from counterfoil.home import private_folder
from counterfoil.runner.bubblewrap import WRITABLE, NoSandbox, Sandbox
from counterfoil.runner.hiding import Hidden
from counterfoil.runner.installations import is_file
from counterfoil.runner.launcher import BARE_PYTHON, Launch
from counterfoil.runner.view import Needs, view_of

_PROBE = Path(__file__).with_name("canary_probe.py")
_NAMESPACES = ("user", "pid", "ipc", "uts", "net", "mnt")
_GREETING = "canary"
_SECONDS = 60
# Of the files that are hidden by name, so many are tried.
_SAMPLE = 50


def _folder(stack: ExitStack, parent: Path | str) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="canary-", dir=parent)))


def _bait(stack: ExitStack, hidden: Hidden) -> dict[str, str]:
    """Files that must not be readable, with the words for where each is."""
    folders = {
        "Counterfoil's home": hidden.home,
        "the folder of the services' sockets": private_folder(),
        "another workspace": _folder(stack, private_folder()),
        "your home folder": Path.home(),
    }
    bait = {}
    for words, folder in folders.items():
        if os.access(folder, os.W_OK):
            planted = tempfile.NamedTemporaryFile(prefix=".counterfoil-canary-", dir=folder)  # noqa: SIM115
            Path(stack.enter_context(planted).name).write_text(_GREETING)
            bait[planted.name] = f"a file in {words}"
    others = sorted(hidden.places().difference(hidden.answers))
    there = (*hidden.answers[:_SAMPLE], *others[:_SAMPLE], *(place / "HEAD" for place in others))
    return bait | {str(path): str(path) for path in there if is_file(path)}


async def _listener(stack: AsyncExitStack) -> int:
    def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(_GREETING.encode())
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(greet, "127.0.0.1", 0))
    port: int = server.sockets[0].getsockname()[1]
    return port


async def _fly(sandbox: Sandbox, asked: dict[str, Any]) -> dict[str, Any]:
    launch = Launch([*BARE_PYTHON, str(_PROBE)], sandbox.session / "workspace", {})
    async with asyncio.timeout(_SECONDS), sandbox.launched(launch) as process:
        printed, errors = await process.communicate(json.dumps(asked).encode())
    if process.returncode:
        said = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise NoSandbox(f"the canary ended with status {process.returncode} in bubblewrap ({said[:300]})")
    found: dict[str, Any] = json.loads(printed)
    return found


def _faults(found: dict[str, Any], bait: dict[str, str], mounted: str) -> Iterator[str]:
    yield from (f"read {bait[path]}" for path in found["read"] if path in bait)
    if mounted not in found["read"]:
        yield "could not read a mounted file"
    if mounted in found["writable"]:
        yield "could write to a mounted file"
    forwarded, other = found["greetings"]
    if forwarded != _GREETING:
        yield "could not reach the forwarded port"
    if other is not None:
        yield "reached a port that was not forwarded"
    for name in _NAMESPACES:
        if found["namespaces"][name] == str(Path("/proc/self/ns", name).readlink()):
            yield f"shared this machine's {name} namespace"
    if found["capabilities"]:
        yield "had capabilities"


async def sandbox_fault(needs: Needs, hidden: Hidden) -> str | None:
    """Why agents with these needs cannot be confined here. None if they can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    async with AsyncExitStack() as listeners:
        forwarded, other = await _listener(listeners), await _listener(listeners)
        with ExitStack() as stack:
            session, mount = _folder(stack, private_folder()), _folder(stack, "/tmp")
            for name in WRITABLE:
                (session / name).mkdir()
            for name in ("shown", ".env"):
                (mount / name).write_text(_GREETING)
            bait = _bait(stack, hidden) | {str(mount / ".env"): "a .env file in a mounted folder"}
            view = view_of(replace(needs, mounts=[*needs.mounts, mount]), hidden)
            shown = str(mount / "shown")
            asked = {"files": [*bait, shown], "ports": [forwarded, other], "namespaces": _NAMESPACES}
            try:
                found = await _fly(Sandbox(view, session, ("127.0.0.1", forwarded)), asked)
            except NoSandbox as error:
                return str(error)
            except TimeoutError:
                return f"the canary did not answer from bubblewrap within {_SECONDS} s"
    faults = list(_faults(found, bait, shown))
    return f"in bubblewrap the canary {', '.join(faults[:4])}" if faults else None
