"""Reads a dataset's text a line at a time, so that one huge line is refused before it is in memory."""

import codecs
import io
import json
from collections.abc import Iterator

from counterfoil.artifacts.trees import Files
from counterfoil.errors import InputError

MAX_LINE_CHARACTERS = 1 << 20
_MAX_LINES = 5_000_000

# A byte that cannot be decoded becomes a null character, so that its line can be named.
codecs.register_error("counterfoil.null", lambda error: ("\0", error.end))


def _opened(files: Files, path: str) -> io.TextIOWrapper:
    with files.open(path) as file:
        encoding = json.detect_encoding(file.read(4))
    return io.TextIOWrapper(files.open(path), encoding, errors="counterfoil.null")  # type: ignore[arg-type]


def _check_text(text: str, label: str, line: int) -> None:
    if (at := text.find("\0")) >= 0:
        line += text.count("\n", 0, at)
        raise InputError(
            f"{label}:{line}: this is not UTF-8 or UTF-16 text, or it holds a null character. "
            'Save it as UTF-8 (in Excel, "CSV UTF-8").'
        )
    if text.startswith("```") and line == 1:
        raise InputError(f"{label}:1: the file begins with a code fence. Remove the lines of ```.")


def read_lines(files: Files, path: str) -> Iterator[str]:
    """Every line ends in \\n, whatever the file has, but the last may have no end."""
    label = files.label(path)
    with _opened(files, path) as file:
        for number in range(1, _MAX_LINES + 1):
            if not (line := file.readline(MAX_LINE_CHARACTERS + 1)):
                return
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{label}:{number}: a line may have {MAX_LINE_CHARACTERS:,} characters.")
            _check_text(line, label, number)
            yield line
    raise InputError(f"{label}:{_MAX_LINES}: a dataset must have fewer than {_MAX_LINES:,} lines.")


def read_text(files: Files, path: str) -> str:
    with _opened(files, path) as file:
        text = file.read()
    _check_text(text, files.label(path), 1)
    return text
