"""The files that a program needs in order to run: its installation, and the code beside a script."""

import json
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

# What a tool put in these is not the agent's own code.
INSTALLED_FOLDERS = ("node_modules", "site-packages", "__pycache__")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Never all of /etc: an agent that root started could read its keys and passwords.
_SETTINGS = (
    *("ld.so.*", "alternatives", "passwd", "group", "nsswitch.conf", "hosts", "protocols", "services"),
    *("localtime", "timezone", "os-release", "locale.alias", "mime.types", "magic", "terminfo", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("python3*", "java*", "ImageMagick*", "chromium*"),
)
# A folder that has one of these is an installation and nothing else: conda, Homebrew, pyenv and its kin.
_INSTALLATION_MARKERS = ("conda-meta", "Cellar", "shims")
_LIBRARIES = ("lib", "lib64", "libexec")
_SOURCE_SUFFIXES = frozenset({".py", ".so", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".pl"})
_CODE_NAMES = frozenset({"node_modules", "package.json", "tsconfig.json", "lib", "src"})

# Unlike Path's methods, these answer no for a place that may not be looked at.
exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def names_in(folder: Path) -> list[str]:
    """A view looks at thousands of names, and making a Path of each would be most of its time."""
    return os.listdir(folder) if is_folder(folder) and os.access(folder, os.R_OK | os.X_OK) else []  # noqa: PTH208


def entries_of(folder: Path) -> list[Path]:
    return [folder / name for name in names_in(folder)]


@cache
def system_paths() -> frozenset[Path]:
    settings = (path for pattern in _SETTINGS for path in Path("/etc").glob(pattern))
    return frozenset([*map(Path, _SYSTEM), *settings])


def is_source(path: Path) -> bool:
    return path.suffix in _SOURCE_SUFFIXES and is_file(path)


def code_in(folder: Path) -> list[Path]:
    """What a script in this folder can import, without the data and the notes that lie around it."""
    entries = entries_of(folder)
    packages = [path for path in entries if is_file(path / "__init__.py")]
    linked = [path for package in packages for path in entries_of(package) if path.is_symlink()]
    return [*packages, *filter(is_source, entries + linked), *(p for p in entries if p.name in _CODE_NAMES)]


def _editable_sources(packages: Path) -> Iterator[Path]:
    """The folders from which an environment's editable packages are imported."""
    for listing in packages.glob("*.pth"):
        lines = listing.read_text(errors="replace").splitlines()
        yield from (packages / line for line in lines if line and not line.startswith(("#", "import")))
    for record in packages.glob("*.dist-info/direct_url.json"):
        origin = json.loads(record.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            yield Path(unquote(urlsplit(origin["url"]).path))


def _installation_paths(folder: Path) -> Iterator[Path]:
    """The installation that a folder of programs is part of."""
    prefix = folder.parent
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif folder.name in ("bin", "sbin", "shims", "condabin"):
        # Of any other prefix only the libraries: ~/.local and ~/.cargo also hold credentials.
        whole = any(is_folder(prefix / mark) for mark in _INSTALLATION_MARKERS)
        yield from [prefix] if whole else [folder, *(prefix / name for name in _LIBRARIES)]
        if is_file(prefix / "pyvenv.cfg"):
            yield from (prefix / name for name in ("pyvenv.cfg", "share"))
            yield from _base_interpreter(prefix)
        if not is_folder(folder):
            return
        for packages in prefix.glob("lib/python3*/site-packages"):
            for source in _editable_sources(packages):
                # Installed packages also need what lies between them: metadata and shared libraries.
                yield from [source] if source.name.endswith("-packages") else code_in(source)


def _base_interpreter(environment: Path) -> Iterator[Path]:
    for line in (environment / "pyvenv.cfg").read_text(errors="replace").splitlines():
        name, _, value = line.partition("=")
        if name.strip() == "home":
            base = Path(value.strip())
            yield from (base, *(base.parent / each for each in _LIBRARIES))


@cache
def _installation(folder: Path) -> frozenset[Path]:
    return frozenset(_installation_paths(folder))


@cache
def _linked_programs(folder: Path) -> frozenset[Path]:
    found: set[Path] = set()
    for path in (f"{folder}/{name}" for name in names_in(folder)):
        if os.path.islink(path) and is_file(path):  # noqa: PTH114
            target = os.path.realpath(path)
            if not target.startswith("/usr/"):
                found |= {Path(path), *_installation(Path(target).parent)}
    return frozenset(found)


def programs_in(folder: Path) -> set[Path]:
    """A folder on PATH, with its installation and those that its links lead into."""
    # /bin is often a link to /usr/bin, which is then read once.
    return {folder, *_installation(folder), *_linked_programs(real(folder))}


def installation_of(program: Path, search_path: str) -> set[Path]:
    """With that of the interpreter which its first line names."""
    programs = [program]
    if is_file(program) and os.access(program, os.R_OK):
        with program.open("rb") as file:
            line = file.readline(500)
        if line.startswith(b"#!") and b"\0" not in line:
            named = (shutil.which(os.fsdecode(word), path=search_path) for word in line[2:].split())
            programs += [Path(each) for each in named if each]
    folders = {folder for each in programs for folder in (each.parent, real(each).parent)}
    return {*programs, *(path for folder in folders for path in _installation(folder))}
