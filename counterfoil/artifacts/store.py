"""The artifact store: a folder of files named by their digests. Its calls block.

A file is kept once. Each named project that has stored it leaves an empty mark for it, and a call in such a
project finds only the files that have its mark. So knowing another project's digest opens nothing.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from google.protobuf.message import Message

from counterfoil import tenancy
from counterfoil.artifacts.durable import sync_folder, write_atomically, write_durably
from counterfoil.errors import InputError, NotFound
from counterfoil.identity import DIGEST_PATTERN, digest_of_bytes, record_from_json, record_to_json
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.json_form import Record

CHUNK_BYTES = 1 << 20
# Up to this size, a file costs more to handle than to copy.
SMALL_BYTES = 64 << 10
SMALL_FILES_PER_CALL = 256
WAS_PRUNED = "was removed by `counterfoil prune`"
MARKS, TOMBSTONES = "projects", "pruned"


def key_of(digest: str) -> str:
    if not DIGEST_PATTERN.fullmatch(digest):
        raise InputError(f"{digest[:80]!r} is not a digest.")
    algorithm, hexadecimal = digest.split(":")
    return f"{algorithm}/{hexadecimal[:2]}/{hexadecimal}"


def _mark_for(digest: str) -> str | None:
    """The key of the current project's mark. No credential is limited to the default one, so it has none."""
    project = tenancy.current().project
    return f"{MARKS}/{project}/{key_of(digest).rpartition('/')[2]}" if project else None


def segment_key(log: str, number: int) -> str:
    """In the order of their numbers, a thousand to a folder."""
    return f"logs/{log}/{number // 1000:09d}/{number:012d}"


def tombstone_key(digest: str) -> str:
    return f"{TOMBSTONES}/{key_of(digest)}"


def missing(digest: str, *, pruned: bool = False) -> NotFound:
    return NotFound(f"The file {digest} {WAS_PRUNED}." if pruned else f"The artifact store has no {digest}.")


class Incoming:
    """Bytes on their way into the store. Unless they are committed, they vanish."""

    def __init__(self, store: "ArtifactStore", file: IO[bytes]) -> None:
        self._store = store
        self._file = file
        self._hash = hashlib.sha256()
        self.size = 0

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._hash.update(chunk)
        self.size += len(chunk)

    def commit(self) -> str:
        """Makes the bytes durable, and returns their digest."""
        digest = "sha256:" + self._hash.hexdigest()
        self._file.flush()
        self._store.keep(digest, Path(self._file.name))
        self._store.mark(digest)
        return digest


class ArtifactStore:
    def __init__(self, root: Path) -> None:
        self._root, self._temp_folder = root, root / "incoming"
        for folder in ("sha256", "incoming"):
            (root / folder).mkdir(parents=True, exist_ok=True)

    def path_of(self, digest: str) -> Path:
        return self._root / key_of(digest)

    def keep(self, digest: str, written: Path) -> None:
        target = self.path_of(digest)
        if not target.exists():
            with written.open("rb") as file:
                os.fsync(file.fileno())
            self._make_folder_for(target)
            written.replace(target)
            sync_folder(target.parent)

    def mark(self, digest: str) -> None:
        """Lets the current project read the file."""
        if (key := _mark_for(digest)) and not self._has_mark(key):
            self._keep_mark(key)

    def _has_mark(self, key: str) -> bool:
        return (self._root / key).exists()

    def _keep_mark(self, key: str) -> None:
        mark = self._root / key
        self._make_folder_for(mark.parent)
        self._make_folder_for(mark)
        mark.touch()
        self._sync_marks(mark.parent)

    def _sync_marks(self, folder: Path) -> None:
        sync_folder(folder)

    def _is_visible(self, digest: str) -> bool:
        key = _mark_for(digest)
        return key is None or self._has_mark(key)

    def has(self, digest: str) -> bool:
        return self._is_visible(digest) and self.path_of(digest).exists()

    def open(self, digest: str) -> BufferedIOBase:
        if not self._is_visible(digest):
            raise missing(digest)
        try:
            return self.path_of(digest).open("rb")
        except FileNotFoundError:
            raise missing(digest, pruned=(self._root / tombstone_key(digest)).exists()) from None

    def size(self, digest: str) -> int:
        with self.open(digest) as file:
            return file.seek(0, os.SEEK_END)

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    @contextmanager
    def incoming(self) -> Iterator[Incoming]:
        with tempfile.NamedTemporaryFile(dir=self._temp_folder, delete=False) as file:
            try:
                yield Incoming(self, file)
            finally:
                Path(file.name).unlink(missing_ok=True)

    def put(self, data: bytes) -> str:
        digest = digest_of_bytes(data)
        self._keep_bytes(digest, data)
        self.mark(digest)
        return digest

    def _keep_bytes(self, digest: str, data: bytes) -> None:
        target = self.path_of(digest)
        if not target.exists():
            self._make_folder_for(target)
            write_durably(target, data, self._temp_folder)

    def _make_folder_for(self, target: Path) -> None:
        if not target.parent.exists():
            target.parent.mkdir(exist_ok=True)
            sync_folder(target.parent.parent)

    def put_named(self, relative_path: str, data: bytes) -> ArtifactRef:
        return ArtifactRef(relative_path=relative_path, digest=self.put(data), size=len(data))

    def put_record(self, record: Message) -> str:
        return self.put(record_to_json(record))

    def read_record(self, digest: str, kind: type[Record]) -> Record:
        return record_from_json(self.read(digest), kind)

    def prune(self, digest: str) -> None:
        """A tombstone tells it from a file that was lost."""
        tombstone = self._root / tombstone_key(digest)
        tombstone.parent.mkdir(parents=True, exist_ok=True)
        tombstone.touch()
        self.path_of(digest).unlink(missing_ok=True)

    def put_segment(self, log: str, number: int, data: bytes) -> None:
        """A log is the one thing here that is not named by its content. On a disk it is not flushed."""
        path = self._root / segment_key(log, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data, self._temp_folder)

    def segments_after(self, log: str, number: int) -> list[int]:
        first = (self._root / segment_key(log, number)).parent
        folders = (each for each in first.parent.glob("[0-9]*") if each.name >= first.name)
        numbers = (int(path.name) for folder in folders for path in folder.iterdir() if path.name.isdecimal())
        return sorted(each for each in numbers if each > number)

    def read_segment(self, log: str, number: int) -> bytes:
        return (self._root / segment_key(log, number)).read_bytes()
