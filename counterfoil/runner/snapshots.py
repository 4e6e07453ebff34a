"""A bounded copy of what an agent left in a folder. Nothing in that folder is trusted."""

import os
import stat
import subprocess
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from counterfoil.artifacts.redaction import Redactor
from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.artifacts.trees import tree_of
from counterfoil.errors import InputError
from counterfoil.identity import digest_of_file
from counterfoil.v1.artifacts_pb2 import ArtifactRef, Tree

MAX_ENTRIES = 10_000
MAX_BYTES = 1 << 30
MAX_DEPTH = 40
MAX_PATH_BYTES = 800
# Whatever is in these can be made again.
_CACHES = frozenset({".cache", "__pycache__", ".npm"})


class SnapshotTooLarge(InputError):
    pass


def _is_kept_name(name: str) -> bool:
    """Bytes that are no text, and control characters, could not be carried or shown."""
    return name.isprintable() and name not in _CACHES


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from entries


def _regular_files(root: Path) -> Iterator[str]:
    """Links, pipes and devices are left out: a link is never followed, and a pipe never opened."""
    entries = size = 0
    # Outside a sandbox, the agent can put a link in place of the folder, or of the one above it.
    folders = [root] if not root.parent.is_symlink() and not root.is_symlink() and root.is_dir() else []
    while folders:
        folder = folders.pop()
        folder.chmod(0o700)
        for entry in _entries(folder):
            entries += 1
            status, path = entry.stat(follow_symlinks=False), Path(entry.path).relative_to(root)
            if entries > MAX_ENTRIES or len(path.parts) > MAX_DEPTH or len(bytes(path)) > MAX_PATH_BYTES:
                raise SnapshotTooLarge(f"more than {MAX_ENTRIES:,} files, or paths too deep or too long")
            if not _is_kept_name(entry.name):
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(Path(entry.path))
            elif stat.S_ISREG(status.st_mode):
                if (size := size + status.st_size) > MAX_BYTES:
                    raise SnapshotTooLarge(f"more than {MAX_BYTES >> 30} GiB")
                if not status.st_mode & stat.S_IRUSR:
                    Path(entry.path).chmod(status.st_mode | stat.S_IRUSR)
                yield path.as_posix()


def take_snapshot(root: Path, artifacts: RemoteArtifacts, redactor: Redactor) -> Tree:
    """The limits are checked before any byte is read, and secrets are redacted from names and bytes."""
    places = {redactor.text(path): root / path for path in _regular_files(root)}

    def read(name: str) -> BufferedIOBase:
        return redactor.file(os.fdopen(os.open(places[name], os.O_NOFOLLOW | os.O_NONBLOCK), "rb"))

    def ref(name: str) -> ArtifactRef:
        status = places[name].lstat()
        with read(name) as file:
            digest, executable = digest_of_file(file), bool(status.st_mode & stat.S_IXUSR)
        return ArtifactRef(relative_path=name, digest=digest, size=status.st_size, executable=executable)

    tree = tree_of(map(ref, places))
    artifacts.put_missing(tree.files, read)
    return tree


def remove(root: Path) -> None:
    """Removes a folder whatever the permissions and the depth of what an agent made in it."""
    if root.is_symlink():
        root.unlink()
    elif root.exists():
        # These two go to any depth, where Python's own walks recurse or run out of path.
        subprocess.run(["chmod", "-R", "u+rwX", root], check=False, capture_output=True)
        subprocess.run(["rm", "-rf", root], check=True)
