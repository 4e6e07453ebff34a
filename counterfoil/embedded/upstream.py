"""A provider's or a service's `command`. It ends with the CLI, a provider's once its purchases are settled.

Run as a program, this is the reaper that stands between the two, and stops the command.
"""

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from counterfoil.errors import InputError
from counterfoil.home import last_line

_START_SECONDS = 60
_LOG_TAIL_BYTES = 300


def _log_tail(log: Path, start: int) -> str:
    line = last_line(log, start)[-_LOG_TAIL_BYTES:]
    return f" It said: {line!r}." if line else ""


@contextlib.contextmanager
def started_upstream(
    whose: str,
    command: Sequence[str],
    folder: Path,
    log: Path,
    drain: tuple[str, str] | None,
    environment: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Gives its URL. `drain` is the submitter's address and the binding whose purchases go there."""
    with log.open("ab") as errors:
        start = errors.tell()
        reaper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *(drain or ("", "")), *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    assert reaper.stdin is not None
    assert reaper.stdout is not None
    try:
        with reaper.stdin, reaper.stdout:
            ready, _, _ = select.select([reaper.stdout], [], [], _START_SECONDS)
            url = reaper.stdout.readline(2000).decode(errors="replace").strip() if ready else ""
            if not re.fullmatch(r"https?://\S+", url):
                raise InputError(
                    f"{whose} did not print its URL as its first line{'' if ready else ' in time'}."
                    f"{_log_tail(log, start)} See {log}"
                )
            yield url
    finally:
        if drain is None:
            reaper.wait()
        else:
            # It ends once the purchases are settled, and would then be a zombie of a program that runs on.
            threading.Thread(target=reaper.wait, daemon=True).start()


def _relay(process: "subprocess.Popen[bytes]") -> None:
    """The first line goes to the CLI and the rest to the log, where it cannot meet a closed pipe."""
    assert process.stdout is not None
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), process.stdout.readline() or b"\n")
    shutil.copyfileobj(process.stdout, sys.stderr.buffer)


def _await_drained(address: str, binding_id: str) -> None:
    import grpc

    from counterfoil.rpc.channels import LONG_POLL_SECONDS, blocking_channel
    from counterfoil.v1.submitter_pb2 import DrainRequest
    from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub

    request = DrainRequest(binding_id=binding_id, wait_seconds=LONG_POLL_SECONDS)
    with blocking_channel(address, "submitter") as channel:
        try:
            while SubmitterServiceStub(channel).Drain(request, wait_for_ready=False).open_submission_ids:
                pass
        except grpc.RpcError as error:
            print(
                f"Stopping the provider, since the submitter has gone: {error.code().name}", file=sys.stderr
            )


def _supervise(address: str, binding_id: str, command: list[str]) -> None:
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    threading.Thread(target=_relay, args=(process,), daemon=True).start()
    try:
        sys.stdin.buffer.read()
        if address:
            _await_drained(address, binding_id)
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(5)


if __name__ == "__main__":
    _supervise(sys.argv[1], sys.argv[2], sys.argv[3:])
