"""The agent's own tools: a shell, and reading and writing files."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from counterfoil.builtin_agent.settings import Json

MAX_LOG_BYTES = 16 << 20


class ToolFailed(Exception):
    """Its words are the tool's output."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json
    run: Callable[[Json], Awaitable[str]]
    # As ACP names kinds of tool.
    kind: str = "other"

    @property
    def definition(self) -> Json:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Shell(_Arguments):
    """Runs a command in the workspace, and gives its output. What it leaves running is stopped."""

    command: str
    timeout_seconds: int = Field(300, ge=1, le=86_400)


class _ReadFile(_Arguments):
    """Gives the text of a file."""

    path: str
    first_line: int = Field(1, ge=1)
    lines: int = Field(0, ge=0, description="How many lines to give. 0 gives all the rest.")


class _WriteFile(_Arguments):
    """Writes a text file, replacing any that is there, and makes its folders."""

    path: str
    content: str


async def _watch(process: asyncio.subprocess.Process, log: IO[bytes], seconds: int) -> str:
    """Gives what went wrong, if anything did."""
    deadline = time.monotonic() + seconds
    while process.returncode is None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.1)
        if os.fstat(log.fileno()).st_size > MAX_LOG_BYTES:
            return f"cut off after {MAX_LOG_BYTES >> 20} MiB of output"
        if process.returncode is None and time.monotonic() > deadline:
            return f"stopped after {seconds} s"
    return f"exit status {process.returncode}" if process.returncode else ""


async def _shell(arguments: _Shell, workspace: Path) -> str:
    # `python` is the one that runs this agent, which has the providers' SDKs.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    # A pipe would stay open for as long as any process that the command left behind.
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bash") or "sh", "-c", arguments.command),
            cwd=workspace,
            env=os.environ | {"PATH": path},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            problem = await _watch(process, log, arguments.timeout_seconds)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        log.seek(0)
        output = log.read(MAX_LOG_BYTES).decode(errors="replace")
    if problem:
        raise ToolFailed(f"{output}\n[{problem}]")
    return output


async def _read_file(arguments: _ReadFile, workspace: Path) -> str:
    path = workspace / arguments.path
    if not path.is_file():
        raise ToolFailed(f"There is no file {arguments.path}.")
    if path.stat().st_size > MAX_LOG_BYTES:
        raise ToolFailed(
            f"{arguments.path} is over {MAX_LOG_BYTES >> 20} MiB. Read parts of it with the shell."
        )
    lines = path.read_bytes().splitlines(keepends=True)[arguments.first_line - 1 :]
    return b"".join(lines[: arguments.lines or None]).decode(errors="replace")


async def _write_file(arguments: _WriteFile, workspace: Path) -> str:
    path = workspace / arguments.path
    if path.exists() and not path.is_file():
        raise ToolFailed(f"{arguments.path} is there, and is no file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return f"Wrote {path.write_bytes(arguments.content.encode()):,} bytes to {arguments.path}."


A = TypeVar("A", bound=_Arguments)


def builtin_tools(workspace: Path) -> list[Tool]:
    def tool(name: str, kind: str, model: type[A], act: Callable[[A, Path], Awaitable[str]]) -> Tool:
        async def run(arguments: Json) -> str:
            try:
                return await act(model.model_validate(arguments), workspace)
            except ValidationError as error:
                problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                raise ToolFailed(f"The arguments are wrong. {'; '.join(problems)}") from None
            except (OSError, ValueError) as error:
                raise ToolFailed(str(error)) from None

        parameters = model.model_json_schema()
        del parameters["title"]
        return Tool(name, parameters.pop("description"), parameters, run, kind)

    return [
        tool("shell", "execute", _Shell, _shell),
        tool("read_file", "read", _ReadFile, _read_file),
        tool("write_file", "edit", _WriteFile, _write_file),
    ]


MAX_SHOWN_CHARACTERS = 16_000
_END_CHARACTERS = 4_000
_LOG_FOLDER = "tool-logs"


def fold_output(output: str, workspace: Path) -> str:
    if len(output) <= MAX_SHOWN_CHARACTERS:
        return output
    whole = output.encode(errors="backslashreplace")
    digest = hashlib.sha256(whole).hexdigest()
    log = Path(_LOG_FOLDER, f"{digest[:16]}.log")
    (workspace / _LOG_FOLDER).mkdir(exist_ok=True)
    (workspace / log).write_bytes(whole)
    left_out = len(output) - 2 * _END_CHARACTERS
    notice = f"[{left_out:,} characters are left out. The whole output is in {log}, sha256:{digest}]"
    return f"{output[:_END_CHARACTERS]}\n{notice}\n{output[-_END_CHARACTERS:]}"
