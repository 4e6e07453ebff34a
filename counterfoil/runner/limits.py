"""Ends a turn whose agent takes too much memory, disk or processes.

One thread measures all the runner's agents from outside, so that starting one costs nothing more. Control
groups would need rights that a user may not have, and a limit on addresses would stop Node from starting.
"""

import os
import signal
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from counterfoil.formats.agents import ResourceLimits

_POLL_SECONDS = 0.25
# However many agents there are, measuring takes no more of one processor than this.
_PROCESSOR_SHARE = 0.05
_GIB = 1 << 30
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# An empty file takes an inode, and time to measure.
_MIN_FILE_BYTES = 4096
# Threads are what runs out, and ordinary programs start one for each processor.
_THREADS_PER_PROCESS = 16


@dataclass(frozen=True)
class _Process:
    pid: int
    threads: int
    resident_bytes: int


@dataclass(eq=False)
class WatchedAgent:
    # The process that stands between the runner and the agent. It adopts every orphan.
    reaper_pid: int
    # All that the agent can write to.
    folder: Path
    limits: ResourceLimits
    # Which limit was passed, once one has been.
    breach: str = ""


def _processes_by_parent() -> dict[int, list[_Process]]:
    found: dict[int, list[_Process]] = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        # Any of them may end meanwhile. The fields are those of proc_pid_stat(5), after the name.
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            fields = file.read(4096).rpartition(b")")[2].split()
            found[int(fields[1])].append(_Process(int(name), int(fields[17]), int(fields[21]) * _PAGE_BYTES))
    return found


def _descendants(pid: int, by_parent: dict[int, list[_Process]]) -> list[_Process]:
    found = list(by_parent.get(pid, ()))
    for process in found:
        found += by_parent.pop(process.pid, ())
    return found


def _own_bytes(process: _Process) -> int:
    """Without mapped files, and with only its part of what it shares. This is slow to ask for."""
    try:
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    except PermissionError:
        return process.resident_bytes
    counted = ("Pss_Anon:", "Pss_Shmem:", "SwapPss:")
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(counted))


def _allow_listing(folder: str) -> None:
    """Through a descriptor, so that a link that is put in its place changes nothing else."""
    descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
    try:
        Path(f"/proc/self/fd/{descriptor}").chmod(os.fstat(descriptor).st_mode | stat.S_IRUSR | stat.S_IXUSR)
    finally:
        os.close(descriptor)


def _files_under(root: Path) -> Iterator[os.stat_result]:
    folders = [str(root)]
    while folders:
        folder = folders.pop()
        # The agent changes all this while it is measured.
        with suppress(OSError):
            if not os.access(folder, os.R_OK | os.X_OK):
                _allow_listing(folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)


def _deleted_files(processes: Sequence[_Process]) -> Iterator[os.stat_result]:
    """They take room for as long as they are open."""
    for process in processes:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
            for entry in entries:
                if stat.S_ISREG((status := entry.stat()).st_mode) and not status.st_nlink:
                    yield status


def _fills_disk(watched: WatchedAgent, processes: Sequence[_Process]) -> bool:
    seen, bytes_left = set(), watched.limits.disk_gib * _GIB
    for files in (_files_under(watched.folder), _deleted_files(processes)):
        for status in files:
            is_new = (status.st_dev, status.st_ino) not in seen
            seen.add((status.st_dev, status.st_ino))
            bytes_left -= max(status.st_blocks * 512 if is_new else 0, _MIN_FILE_BYTES)
            if bytes_left < 0:
                return True
    return False


def _breach(watched: WatchedAgent, processes: Sequence[_Process]) -> str:
    limits = watched.limits
    if len(processes) > limits.processes:
        return f"ran more than {limits.processes:,} processes (`limits.processes`)"
    if sum(each.threads for each in processes) > (max_threads := limits.processes * _THREADS_PER_PROCESS):
        return f"ran more than {max_threads:,} threads (`limits.processes`)"
    memory = limits.memory_gib * _GIB
    if sum(each.resident_bytes for each in processes) > memory and sum(map(_own_bytes, processes)) > memory:
        return f"took more than {limits.memory_gib:g} GiB of memory (`limits.memory_gib`)"
    if _fills_disk(watched, processes):
        return f"took more than {limits.disk_gib:g} GiB of disk (`limits.disk_gib`)"
    return ""


class LimitMonitor:
    def __init__(self) -> None:
        self._watched: set[WatchedAgent] = set()
        # Only Linux has /proc. One of another namespace would give the numbers of other processes.
        if Path("/proc/self").resolve().name == str(os.getpid()):
            threading.Thread(target=self._poll_forever, daemon=True).start()

    @contextmanager
    def watching(self, reaper_pid: int, folder: Path, limits: ResourceLimits) -> Iterator[WatchedAgent]:
        watched = WatchedAgent(reaper_pid, folder, limits)
        self._watched.add(watched)
        try:
            yield watched
        finally:
            self._watched.remove(watched)

    def _poll_forever(self) -> None:
        while True:
            began = time.thread_time()
            if self._watched:
                self._poll()
            time.sleep(max(_POLL_SECONDS, (time.thread_time() - began) / _PROCESSOR_SHARE))

    def _poll(self) -> None:
        by_parent = _processes_by_parent()
        for watched in self._watched.copy():
            processes = _descendants(watched.reaper_pid, by_parent)
            if processes and (breach := _breach(watched, processes)):
                watched.breach = watched.breach or breach
                # The reaper then kills the rest, and the driver keeps what was printed.
                for process in by_parent[watched.reaper_pid]:
                    with suppress(ProcessLookupError):
                        os.kill(process.pid, signal.SIGKILL)
