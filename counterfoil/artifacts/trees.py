"""Named files, read alike from a folder on disk and from a tree in the store."""

import os
from collections import Counter
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path
from typing import Protocol

from google.protobuf.json_format import ParseError

from counterfoil.errors import InputError, NotFound
from counterfoil.identity import digest_of_file, record_from_json
from counterfoil.v1.artifacts_pb2 import ArtifactRef, Tree
from counterfoil.v1.json_form import Record

# Such a file frees next to nothing, and is the likeliest to be some other record's too.
NEVER_PRUNED_BYTES = 4096
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 1024


def inner_path(path: str) -> str:
    """The path in its plain form. One that is absolute or has `..` in it is refused."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts or "\0" in path:
        raise InputError(f"{path!r} points outside its folder. Use a relative path without '..'.")
    return "/".join(parts)


def _inside(root: Path, path: str) -> str:
    """As text, since a large run has a hundred thousand of these and `Path` is slow."""
    place, linked = str(root), False
    for part in inner_path(path).split("/"):
        place = f"{place}/{part}"
        linked = linked or os.path.islink(place)  # noqa: PTH114
    if linked and not Path(os.path.realpath(place)).is_relative_to(os.path.realpath(root)):
        raise InputError(f"{path!r} points outside its folder, through a symbolic link.")
    return place


def place_inside(root: Path, path: str) -> Path:
    """Where `path` is under `root`. A symbolic link that leads out is refused too."""
    return Path(_inside(root, path))


def renamed(ref: ArtifactRef, relative_path: str) -> ArtifactRef:
    return ArtifactRef(
        relative_path=relative_path, digest=ref.digest, size=ref.size, executable=ref.executable
    )


def tree_of(files: Iterable[ArtifactRef]) -> Tree:
    """Of two files with one path, the later stands."""
    by_path = {ref.relative_path: ref for ref in files}
    return Tree(files=[by_path[path] for path in sorted(by_path)])


def checked_tree(data: bytes, label: str) -> Tree:
    """A tree that someone else made, all of whose files can be written into one folder."""
    try:
        tree = record_from_json(data, Tree)
        paths = Counter(inner_path(ref.relative_path) for ref in tree.files)
    except (ParseError, ValueError, InputError) as error:
        raise InputError(f"{label}: this is no list of files: {str(error)[:200]!r}") from None
    for path, count in paths.items():
        parts = path.encode().split(b"/")
        if len(path.encode()) > _MAX_PATH_BYTES or max(map(len, parts)) > _MAX_NAME_BYTES:
            raise InputError(f"{label}: the path {path[:100]!r} is too long. Shorten it.")
        if count > 1 or any(b"/".join(parts[:end]).decode() in paths for end in range(1, len(parts))):
            raise InputError(f"{label}: {path[:100]!r}, or a folder of it, is also another file's path.")
    return tree


class Files(Protocol):
    def label(self, path: str) -> str:
        """The file's name for a message."""

    def exists(self, path: str) -> bool: ...

    def open(self, path: str) -> BufferedIOBase: ...

    def ref(self, path: str) -> ArtifactRef: ...


class Folder:
    """Files on disk. It remembers which ones were used, so that exactly those can be uploaded."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.used: set[str] = set()

    def label(self, path: str) -> str:
        place = self.root.absolute() / path
        return str(place.relative_to(Path.cwd()) if place.is_relative_to(Path.cwd()) else place)

    def exists(self, path: str) -> bool:
        return os.path.isfile(_inside(self.root, path))  # noqa: PTH113 - no error for too long a name

    def open(self, path: str) -> BufferedIOBase:
        if not os.path.isfile(place := _inside(self.root, path)):  # noqa: PTH113
            raise NotFound(f"{self.label(path)}: there is no such file.")
        try:
            file = open(place, "rb")  # noqa: PTH123, SIM115
        except OSError as error:
            raise InputError(f"{self.label(path)}: {error.strerror}.") from None
        self.used.add(inner_path(path))
        return file

    def ref(self, path: str) -> ArtifactRef:
        with self.open(path) as file:
            status = os.fstat(file.fileno())
            return ArtifactRef(
                relative_path=inner_path(path),
                digest=digest_of_file(file),
                size=status.st_size,
                executable=bool(status.st_mode & 0o100),
            )


class ArtifactReader(Protocol):
    """The store, or a client of it."""

    def open(self, digest: str) -> BufferedIOBase: ...

    def read_record(self, digest: str, kind: type[Record]) -> Record: ...


class StoredTree:
    def __init__(self, store: ArtifactReader, tree_digest: str) -> None:
        self._store = store
        self._files = {ref.relative_path: ref for ref in store.read_record(tree_digest, Tree).files}

    def label(self, path: str) -> str:
        return path

    def exists(self, path: str) -> bool:
        return inner_path(path) in self._files

    def open(self, path: str) -> BufferedIOBase:
        return self._store.open(self.ref(path).digest)

    def ref(self, path: str) -> ArtifactRef:
        if not self.exists(path):
            raise NotFound(f"{path}: there is no such file.")
        return self._files[inner_path(path)]
