"""What every form of dataset comes to: rows of named cells, within the same limits."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from counterfoil.errors import InputError

MAX_SAMPLES = 100_000
MAX_CELLS = 5_000_000
MAX_FILE_BYTES = 256 << 20
# The one column of a file that has a prompt a line.
PROMPT = "prompt"
_MOST_COLUMNS_SHOWN = 12


@dataclass(frozen=True)
class Row:
    # Its file and line.
    place: str
    fields: dict[str, Any]
    # Why a column's cell cannot be used. That is an error only where something uses it.
    unusable: dict[str, str] = field(default_factory=dict)


class CellCounter:
    """Memory grows with the number of cells, and a small file can hold very many."""

    def __init__(self, label: str) -> None:
        self._label, self._cells = label, 0

    def add(self, cells: int, line: int) -> None:
        self._cells += cells
        if self._cells > MAX_CELLS:
            raise InputError(
                f"{self._label}:{line}: a dataset may have {MAX_CELLS:,} cells or values. "
                "Remove the columns that are not used, or split it."
            )


def too_many_samples(place: str) -> InputError:
    return InputError(f"{place}: a dataset may have {MAX_SAMPLES:,} samples. Split it.")


def plain_text(text: str) -> str:
    """Without the differences that nobody sees: stray spaces, and accents stored apart."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Two names with one key are the same column."""
    return plain_text(name).casefold()


def matching_columns(name: str, columns: Collection[str]) -> list[str]:
    if name in columns:
        return [name]
    return [column for column in columns if column_key(column) == column_key(name)]


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def suggest_column(name: str, columns: Iterable[str]) -> str:
    by_key = {column_key(column): column for column in columns}
    if close := difflib.get_close_matches(column_key(name), by_key, n=1):
        return f"Did you mean {by_key[close[0]]!r}?"
    shown = ", ".join(repr(column[:40]) for column in list(by_key.values())[:_MOST_COLUMNS_SHOWN])
    return f"It has: {shown or 'none'}{', ...' if len(by_key) > _MOST_COLUMNS_SHOWN else ''}."
