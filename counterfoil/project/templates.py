"""The projects that come with Counterfoil, for `init` and `demo` to copy."""

import importlib.util
import shutil
from pathlib import Path

from counterfoil.errors import InputError


def _shipped() -> Path:
    # Found, not imported: the practice package is no part of the product.
    package = importlib.util.find_spec("counterfoil_practice")
    assert package is not None
    assert package.origin is not None
    return Path(package.origin).with_name("suites")


def copy_project(name: str, folder: Path) -> list[Path]:
    """Gives the files that it wrote. It writes none if any is there already."""
    known = sorted(path.name for path in _shipped().iterdir() if path.is_dir())
    if name not in known:
        raise InputError(f"No suite named {name!r} comes with Counterfoil. There are: {', '.join(known)}.")
    source = _shipped() / name
    files = sorted(
        path.relative_to(source)
        for path in source.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    )
    if taken := [path for path in files if (folder / path).exists()]:
        raise InputError(
            f"{folder / taken[0]} is there already, and is never written over. Choose another folder."
        )
    try:
        for path in files:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / path, folder / path)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}.") from None
    return files
