"""Writes that survive a power cut."""

import errno
import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def _write_at(descriptor: int, data: bytes, start: int) -> None:
    """Unbuffered, since each system call costs a thread its turn with the interpreter."""
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], start + done)


def write_atomically(
    path: Path, data: bytes, temp_folder: Path | None = None, *, flush: bool = False
) -> None:
    """No reader sees a part of it, and only its owner can read it. It is begun in `temp_folder`."""
    temporary = (temp_folder or path.parent) / f".writing-{random.getrandbits(64):x}"
    descriptor = _create(temporary)
    try:
        _write_at(descriptor, data, 0)
        if flush:
            os.fsync(descriptor)
        temporary.replace(path)
    except BaseException:
        temporary.unlink()
        raise
    finally:
        os.close(descriptor)


def write_durably(path: Path, data: bytes, temp_folder: Path | None = None) -> None:
    """Even after a power cut the file is whole, or as it was."""
    write_atomically(path, data, temp_folder, flush=True)
    sync_folder(path.parent)


class AppendLog:
    """A new file that only grows. Threads that ask for a flush together share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = _create(path)
        self.size = 0
        # The system reports a failed flush once, so no later one proves anything.
        self.failed = False
        self._flushed = 0
        self._writing, self._flushing = threading.Lock(), threading.Lock()
        try:
            sync_folder(path.parent)
        except OSError:
            self.remove()
            raise

    @contextmanager
    def _remembering_failure(self) -> Iterator[None]:
        if self.failed:
            raise OSError(errno.EIO, "an earlier write to it failed", str(self.path))
        try:
            yield
        except OSError:
            self.failed = True
            raise

    def append(self, data: bytes) -> int:
        """Returns where it begins."""
        with self._writing, self._remembering_failure():
            start = self.size
            _write_at(self.descriptor, data, start)
            self.size += len(data)
        return start

    def flush(self) -> None:
        """Returns once all that was appended is on the disk."""
        wanted = self.size
        with self._flushing:
            if self._flushed < wanted:
                with self._remembering_failure():
                    size = self.size
                    os.fsync(self.descriptor)
                self._flushed = size

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self.descriptor)
