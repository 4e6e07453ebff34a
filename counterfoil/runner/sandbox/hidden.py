"""What no agent may see, whatever is mounted."""

import importlib.util
import os
import pwd
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import platformdirs

from counterfoil.home import private_folder
from counterfoil.rpc.credentials import TOKEN_FILE
from counterfoil.runner.sandbox.installations import entries_of, exists, is_file, names_in, real
from counterfoil.suites.case_files import ANSWER_FILES, datasets_in
from counterfoil.suites.service_files import service_paths_in

# Git's history holds the answers too.
_PRIVATE_NAMES = frozenset({*ANSWER_FILES, ".git", ".counterfoil", ".envrc", TOKEN_FILE})
# Where in its home a worker unpacks a project that was submitted to it.
SUBMITTED_FOLDER = "submitted"
_MAX_SEARCHED = 200_000
_PRACTICE_PACKAGE = "site-packages/counterfoil_practice"


def is_private_name(name: str) -> bool:
    return name in _PRIVATE_NAMES or name.startswith(".env.") or name.endswith(".env")


def _private_entries(folder: Path) -> Iterator[Path]:
    """A virtual environment is sometimes called .env, and is no secret."""
    for path in (folder / name for name in names_in(folder) if is_private_name(name)):
        if not is_file(path / "pyvenv.cfg"):
            yield real(path)
            if path.name == ".git" and is_file(path):
                # A work tree's or a submodule's, which points into the repository that has the history.
                with path.open(errors="replace") as file:
                    history = real(folder / file.readline(4096).removeprefix("gitdir:").strip())
                yield next((each for each in history.parents if each.name == ".git"), history)


def _shipped_answers(package: Path) -> Iterator[Path]:
    for project in package.glob("suites/*"):
        yield real(project / "cases")
        yield from map(real, service_paths_in(project))


def _practice_packages(folder: Path) -> Iterator[Path]:
    for libraries in (folder, folder / "lib"):
        for name in names_in(libraries):
            if name.startswith("python3") and exists(package := libraries / name / _PRACTICE_PACKAGE):
                yield package


@cache
def _own_shipped_answers() -> list[Path]:
    package = importlib.util.find_spec("counterfoil_practice")
    return list(_shipped_answers(Path(package.origin).parent)) if package and package.origin else []


def user_homes() -> set[Path]:
    listed = (Path(user.pw_dir) for user in pwd.getpwall() if user.pw_uid == os.getuid())
    return {real(home) for home in (Path.home(), *listed)}


def _sockets_under(top: Path) -> list[Path]:
    """Nearest the top first. A mount may be a vast dataset, so the search has an end."""
    found: list[Path] = []
    folders, searched = [top], 0
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (searched := searched + 1) > _MAX_SEARCHED:
                    return found
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry.path))
                elif not (entry.is_symlink() or entry.is_file()) and Path(entry.path).is_socket():
                    found.append(Path(entry.path))
    return found


class HiddenPaths:
    """Every path that it takes or gives is a real one, with no link in it."""

    def __init__(self, project: Path, home: Path, private_files: Iterable[Path] = ()) -> None:
        self.project, self.home = real(project), real(home)
        self._private_files = list(private_files)
        # Then it is not this machine's owner who says what the agents need.
        self.is_submitted = self.project == self.home / SUBMITTED_FOLDER
        # Never shown as a whole, though something in them may be.
        self.never_whole = {*user_homes(), *(real(Path(each)) for each in ("/", "/tmp", "/run"))}
        # A read-only mount does not stop a connection, and a daemon's socket leads out of the sandbox.
        self.sockets_under = cache(_sockets_under)

    @cached_property
    def answers(self) -> list[Path]:
        """The cases' expectations, wherever their links lead."""
        named = (path for name in (*ANSWER_FILES, "*.jsonl") for path in self.project.glob(f"cases/*/{name}"))
        # A dataset holds its samples' answers.
        return [
            real(path) for path in (*named, *self._private_files, *filter(is_file, datasets_in(self.project)))
        ]

    @cached_property
    def _services(self) -> list[Path]:
        """An agent is to ask a suite's service, not to read what it knows."""
        return [real(place) for place in service_paths_in(self.project)]

    def places(self) -> set[Path]:
        """Those that are known without a search. All that lies under them is hidden too."""
        found = {Path("/proc"), Path("/dev"), *self.answers, *self._services}
        for folder in (self.project, *self.project.parents):
            found.update(_private_entries(folder))
        own = (
            self.home,
            platformdirs.user_data_path("counterfoil"),
            private_folder(),
            *_own_shipped_answers(),
        )
        found.update(map(real, own))
        # The demo's project lies in the home. Then all the rest of the home is hidden.
        for place in found & set(self.project.parents):
            found.remove(place)
            found.update(path for path in entries_of(place) if not self.project.is_relative_to(path))
        return found

    def is_private(self, path: Path) -> bool:
        """By its name, or by that of a folder of the project that it lies in."""
        if not any(map(is_private_name, path.parts)):
            return False
        steps = (path, *(each for each in path.parents if self.project in each.parents))
        return any(is_private_name(each.name) and not is_file(each / "pyvenv.cfg") for each in steps)

    def covers(self, path: Path, places: set[Path]) -> bool:
        return not places.isdisjoint((path, *path.parents)) or self.is_private(path)

    def found_in(self, shown: Iterable[Path]) -> Iterator[Path]:
        """The project's folders are searched throughout. Others may be vast, so only at their top."""
        for folder in shown:
            if folder.is_relative_to(self.project):
                yield from self._search(folder)
            else:
                yield from _private_entries(folder)
            # Another installation of Counterfoil has the same answers.
            for package in _practice_packages(folder):
                yield from _shipped_answers(package)

    def _search(self, top: Path) -> Iterator[Path]:
        for name, folders, files in os.walk(top):
            folder = Path(name)
            if any(map(is_private_name, (*folders, *files))):
                yield from _private_entries(folder)
            installed = "pyvenv.cfg" in files or folder.name in ("node_modules", "site-packages")
            folders[:] = [
                each
                for each in folders
                if not (installed or is_private_name(each) or folder / each == self.project / "cases")
            ]
