"""Reads each file of a run's folder once, and keeps a list of what is wrong."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from counterfoil.artifacts.trees import place_inside
from counterfoil.errors import InputError
from counterfoil.identity import Record, digest_of_file, short
from counterfoil.reports.layout import BrokenRecord, RunFiles
from counterfoil.v1.artifacts_pb2 import ArtifactRef


class Kind(StrEnum):
    CHANGED = "changed"
    MISSING = "missing"
    OUTSIDE = "outside"
    UNLISTED = "unlisted"
    UNREADABLE = "unreadable"
    # Two records disagree.
    INCONSISTENT = "inconsistent"


@dataclass(frozen=True)
class Problem:
    # As the record spells it, so it is untrusted text.
    path: str
    kind: Kind
    message: str


class Rereader:
    def __init__(self, folder: RunFiles) -> None:
        self.folder = folder
        self._problems: dict[tuple[str, Kind], Problem] = {}
        self._digests: dict[str, str | None] = {}

    @property
    def checked(self) -> int:
        return sum(digest is not None for digest in self._digests.values())

    @property
    def problems(self) -> list[Problem]:
        return [self._problems[key] for key in sorted(self._problems)]

    def note(self, path: str, kind: Kind, message: str) -> None:
        # Of a path that points outside there is nothing more to say.
        if (path, Kind.OUTSIDE) not in self._problems:
            self._problems.setdefault((path, kind), Problem(path, kind, message))

    def digest(self, path: str) -> str | None:
        """Of the file's bytes, read once. None, with a problem noted, when it may not or cannot be read."""
        if path not in self._digests:
            self._digests[path] = self._reread(path)
        return self._digests[path]

    def _reread(self, path: str) -> str | None:
        try:
            place = place_inside(self.folder.root, path)
        except InputError:
            self.note(path, Kind.OUTSIDE, "it points outside the run's folder, and was not opened.")
            return None
        if not os.path.isfile(place):  # noqa: PTH113 - no error for too long a name
            self.note(path, Kind.MISSING, "there is no such file.")
            return None
        try:
            with place.open("rb") as file:
                return digest_of_file(file)
        except OSError as error:
            self.note(path, Kind.UNREADABLE, f"it cannot be read: {error.strerror}.")
            return None

    def read(self, path: str, kind: type[Record]) -> Record | None:
        if self.digest(path) is None:
            return None
        try:
            return self.folder.read(path, kind)
        except BrokenRecord as error:
            self.note(path, Kind.UNREADABLE, error.cause)
            return None

    def check_bytes(self, ref: ArtifactRef, source: str) -> None:
        found = self.digest(ref.relative_path)
        if found is not None and found != ref.digest:
            message = f"its bytes have the digest {short(found)}, and {source} says {short(ref.digest)}."
            self.note(ref.relative_path, Kind.CHANGED, message)

    def has(self, path: str) -> bool:
        return os.path.lexists(self.folder.root / path)

    def present(self, *tops: str) -> Iterator[str]:
        """Everything at or under these but real folders. No link is followed."""
        waiting = list(filter(self.has, tops))
        while waiting:
            path = waiting.pop()
            place = f"{self.folder.root}/{path}"
            try:
                if stat.S_ISDIR(os.lstat(place).st_mode):
                    waiting += (f"{path}/{name}" for name in os.listdir(place))  # noqa: PTH208
                else:
                    yield path
            except OSError as error:
                self.note(path, Kind.UNREADABLE, f"it cannot be listed: {error.strerror}.")
