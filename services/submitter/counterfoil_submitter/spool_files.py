"""The files of a sender's spool. Each line is an operation as JSON, or begins with # once it is delivered."""

import itertools
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from counterfoil.artifacts.durable import Log
from counterfoil.identity import record_to_dict
from counterfoil.serving.db.group_commit import Groups
from counterfoil.v1.ledger_pb2 import Operation
from counterfoil_submitter.limits import KIB

log = logging.getLogger(__name__)

FILE_BYTES = 1024 * KIB
_DELIVERED = b"#"


def line_of(operation: Operation) -> bytes:
    return json.dumps(record_to_dict(operation)).encode() + b"\n"


def undelivered_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """In the order of writing, each with a name for its place."""
    for path in sorted(folder.glob("*.jsonl")):
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            if not line.startswith(_DELIVERED):
                yield f"{path.stem}-{number}", line


def _flush(logs: list[Log]) -> list[Log]:
    for each in logs:
        each.flush()
    return logs


@dataclass
class _File:
    log: Log
    undelivered: int = 0


@dataclass(frozen=True)
class Line:
    file: _File
    start: int


class SpoolFiles:
    """For one event loop."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self._current: _File | None = None
        self._flushes = Groups("spool", _flush)

    async def write(self, operation: Operation) -> Line:
        """Returns once it is on the disk."""
        if self._current is None:
            self._current = _File(Log(self._folder / f"{next(self._numbers):012d}.jsonl"))
        file = self._current
        file.undelivered += 1
        try:
            start = file.log.append(line_of(operation))
            await self._flushes.add(file.log)
        except OSError:
            self._release(file)
            raise
        return Line(file, start)

    def strike(self, line: Line) -> None:
        """Not flushed, since the ledger takes a receipt any number of times."""
        try:
            os.pwrite(line.file.log.descriptor, _DELIVERED, line.start)
        except OSError as error:
            log.warning("A delivered receipt stays in the spool: %s", error)
        self._release(line.file)

    def _release(self, file: _File) -> None:
        file.undelivered -= 1
        if file is self._current and (file.log.failed or file.log.size >= FILE_BYTES):
            self._current = None
        if file is not self._current and not file.undelivered:
            file.log.remove()

    def close(self) -> None:
        """What is undelivered stays."""
        file, self._current = self._current, None
        if file and not file.undelivered:
            file.log.remove()
