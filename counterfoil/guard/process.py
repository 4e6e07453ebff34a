"""Runs the guarded command as if nothing stood between it and the terminal."""

import os
import queue
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
# Python runs handlers in the main thread alone, which a signal caught by another thread does not wake.
_WAKE_SECONDS = 0.2


@dataclass(frozen=True)
class CommandExit:
    # As a shell reports it.
    status: int
    # Somebody asked for the command to stop.
    interrupted: bool


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so, and the command inherits that."""
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def end_at_once_on_ctrl_c() -> None:
    """Until the command runs there is nothing to lose, and a KeyboardInterrupt inside gRPC can hang it."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Set by a signal to stop. The same signal again ends the process, in case a service hangs."""
    leaving = threading.Event()

    def leave(number: int, _: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        leaving.set()

    with _handling(_STOPPING, leave):
        yield leaving


class _GroupSignalDetector:
    """Tells a signal to the whole process group, such as Ctrl-C, from one to this process alone.

    The command has had the first kind already. It is an idle `cat` in the group, which only that kind kills.
    """

    def __init__(self) -> None:
        self._process = self._start()
        self._killed_by: set[int] = set()

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        cat = shutil.which("cat", path=os.defpath) or "cat"
        return subprocess.Popen([cat], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env={})

    def _is_alive(self) -> bool:
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(b"\n")
        except BrokenPipeError:
            return False
        return bool(self._process.stdout.read(1))

    def group_received(self, number: int) -> bool:
        if not self._is_alive():
            # Signals that come close together are not asked about in their order.
            self._killed_by.add(-self._process.wait())
            self.close()
            self._process = self._start()
        hit = number in self._killed_by
        self._killed_by.discard(number)
        return hit

    def close(self) -> None:
        with self._process:
            self._process.kill()


def run(command: Sequence[str], variables: Mapping[str, str], stop: threading.Event) -> CommandExit:
    """Raises OSError if it cannot be started. Setting `stop` counts as a SIGTERM."""
    # A signal's number, or 0 once the command has ended.
    events: queue.SimpleQueue[int] = queue.SimpleQueue()
    seen: set[int] = set()

    def note(number: int, _: FrameType | None) -> None:
        seen.add(number)
        events.put(number)

    def await_end() -> None:
        process.wait()
        events.put(0)

    with _handling(_FORWARDED, note), closing(_GroupSignalDetector()) as detector:
        # Ours close on exec, so what stays open is what the shell gave, as with 3<file or <(command).
        process = subprocess.Popen(command, env=variables, close_fds=False)
        threading.Thread(target=await_end, daemon=True).start()
        while process.returncode is None:
            if stop.is_set() and signal.SIGTERM not in seen:
                note(signal.SIGTERM, None)
            with suppress(queue.Empty):
                if (number := events.get(timeout=_WAKE_SECONDS)) and not detector.group_received(number):
                    process.send_signal(number)
    status = process.returncode
    return CommandExit(status if status >= 0 else 128 - status, not seen.isdisjoint(_STOPPING))
