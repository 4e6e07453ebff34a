"""The home: the folder in which one set of embedded services keeps its records."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from counterfoil.errors import InputError
from counterfoil.identity import digest_of_bytes, short
from counterfoil.v1.names import SERVICES

CONFIG_FILE = "counterfoil.yaml"
_LAST_LINE_BYTES = 2000


def nearest_project(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / CONFIG_FILE).is_file()), None)


def project_of(suite: str | None) -> Path:
    """Above the suite's file if a path is given, and otherwise above the working folder."""
    start = Path(suite).resolve().parent if suite and suite.endswith(".yaml") else Path.cwd()
    if suite and start.name != "suites" and Path(suite).is_file() and Path(suite).name != CONFIG_FILE:
        raise InputError(
            f"{suite} is not in a project's suites/. If it is an evaluation file, run it with: "
            f"counterfoil eval {suite} --budget AMOUNT"
        )
    if (root := nearest_project(start)) is None:
        raise InputError(f"There is no {CONFIG_FILE} in {start} or above it. Make one with: counterfoil init")
    return root


def private_folder() -> Path:
    """For sockets and workspaces. A socket's path must be short, and the same for every command."""
    folder = Path("/tmp") / f"counterfoil-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise InputError(f"{folder} must be a folder that only you can open. Remove it, and try again.")
    return folder


def last_line(log: Path, start: int = 0) -> str:
    """Of what follows `start`. A log may be of any size, or gone."""
    try:
        with log.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - _LAST_LINE_BYTES))
            return file.read(_LAST_LINE_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
    except FileNotFoundError:
        return ""


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def find(cls, given: Path | None, project: Path | None = None) -> "Home":
        if given:
            return cls(given.expanduser().resolve())
        project = project or nearest_project(Path.cwd())
        return cls(
            (project / ".counterfoil" if project else platformdirs.user_data_path("counterfoil")).resolve()
        )

    def create(self) -> None:
        try:
            if not self.root.exists():
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.root / ".gitignore").write_text("*\n")
            for name in ("locks", "logs"):
                (self.root / name).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self.root} cannot be the home: {error.strerror}. Choose one with --home."
            ) from None

    def socket(self, service: str) -> Path:
        return private_folder() / f"{short(digest_of_bytes(os.fsencode(self.root)), 16)}-{service}"

    def addresses(self) -> dict[str, str]:
        return {name: f"unix:{self.socket(name)}" for name in SERVICES}

    def database(self, service: str) -> Path:
        return self.root / f"{service}.db"

    def lock(self, name: str) -> Path:
        return self.root / "locks" / name

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def spools(self) -> list[Path]:
        """One for the submitter if it is running, and one for each that died."""
        return list((self.root / "submitter" / "spool").glob("snd_*"))

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id


def home_of_project(project: Path | None) -> Path | None:
    """The home to name for a project, if a command that is typed here would find another."""
    if os.environ.get("COUNTERFOIL_HOME") or Home.find(None, project) == Home.find(None):
        return None
    return Home.find(None, project).root
