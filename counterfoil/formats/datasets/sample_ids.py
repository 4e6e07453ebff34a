"""Gives each row an id that is safe as a folder's name, and stays the same when rows move or are added."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from counterfoil.documents.document import is_name
from counterfoil.errors import InputError
from counterfoil.formats.datasets.rows import (
    PROMPT,
    Row,
    column_key,
    is_empty,
    matching_columns,
    plain_text,
    suggest_column,
)
from counterfoil.identity import digest_of_json, short

SAMPLE_ID = "sample_id"
_LONGEST_ID = 40
# With the hash and the number of a repeated row, this makes the longest id.
_LONGEST_WORDS = 22
# With digits, "a-bug-4711..." would pass for a ticket's number, which `validate` refuses.
_HASH_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")
_FILE_NAME = re.compile(r".*\.[A-Za-z0-9]{2,4}")


def _hash(content: object) -> str:
    return short(digest_of_json(content), 10).translate(_HASH_LETTERS)


@cache
def _letter_or_space(character: str) -> str:
    """Hindi, Thai and other scripts write a part of a letter as a mark."""
    return character if character.isalnum() or unicodedata.category(character).startswith("M") else " "


def _first_words(text: str) -> str:
    joined = "-".join("".join(map(_letter_or_space, text[:100])).split())
    if len(joined) > _LONGEST_WORDS:
        joined = joined[: _LONGEST_WORDS + 1].rpartition("-")[0] or joined[:_LONGEST_WORDS]
    return joined if joined[:1].isalnum() else "row"


def _comparable(value: object) -> object:
    """The same for a row in any form: its columns in any order or letter case, with empty ones or without."""
    if isinstance(value, dict):
        return {column_key(name): _comparable(cell) for name, cell in value.items() if not is_empty(cell)}
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    if not isinstance(value, str):
        return value
    # JSON writes true where a sheet shows TRUE.
    return value.lower() if value in ("TRUE", "FALSE", "True", "False") else plain_text(value)


def _content_id(row: Row, shown: Collection[str] | None) -> str:
    content = _comparable(row.fields)
    assert isinstance(content, dict)
    texts = {key: cell for key, cell in content.items() if isinstance(cell, str)}
    candidates = [key for key in sorted(texts) if shown is None or key in shown]

    def readability(key: str) -> tuple[bool, bool, bool, bool]:
        text = texts[key][:100]
        return key == PROMPT, not _FILE_NAME.fullmatch(text), any(map(str.isalpha, text)), " " in text

    words = texts[max(candidates, key=readability)] if candidates else ""
    return f"{_first_words(words.lower())}-{_hash(content)}"


def _content_ids(rows: Sequence[Row], shown: Collection[str] | None) -> Iterator[str]:
    keys = None if shown is None else {column_key(name) for name in shown}
    seen: Counter[str] = Counter()
    for row in rows:
        found = _content_id(row, keys)
        seen[found] += 1
        yield found if seen[found] == 1 else f"{found}-{seen[found]}"


def _given_id(row: Row, id_column: str) -> str:
    column = next(iter(matching_columns(id_column, row.fields)), id_column)
    cell = row.fields.get(column)
    if column in row.unusable:
        raise InputError(f"{row.place}: the id in {column!r} cannot be used: {row.unusable[column]}.")
    if not isinstance(cell, str) or is_empty(cell):
        raise InputError(f"{row.place}: this row has no {column!r}. Give it one, which never changes.")
    # An id that was taken from a file's name on macOS has its accents apart, and is still the same id.
    given = plain_text(cell)
    # A sample_id only has to make a name together with its case's.
    fits = is_name(f"c.{given}") if column == SAMPLE_ID else is_name(given) and len(given) <= _LONGEST_ID
    return given if fits and not given.endswith(".") else f"{_first_words(given)}-{_hash(given)}"


def _given_ids(rows: Sequence[Row], id_column: str) -> Iterator[str]:
    seen: dict[str, Row] = {}
    for row in rows:
        found = _given_id(row, id_column)
        # Each becomes a folder's name, and some file systems do not tell capitals apart.
        if (first := seen.setdefault(found.casefold(), row)) is not row:
            cell = row.fields[matching_columns(id_column, row.fields)[0]]
            raise InputError(
                f"{row.place}: the {id_column} {cell[:80]!r} is already used at {first.place}. "
                "Give each row its own."
            )
        yield found


def sample_ids(rows: Sequence[Row], id_column: str | None, shown: Collection[str] | None) -> Iterator[str]:
    columns = dict.fromkeys(name for row in rows for name in row.fields)
    if matching_columns(id_column or SAMPLE_ID, columns):
        return _given_ids(rows, id_column or SAMPLE_ID)
    if id_column:
        raise InputError(
            f"{rows[0].place}: there is no column {id_column!r} for the ids. "
            f"{suggest_column(id_column, columns)}"
        )
    return _content_ids(rows, shown)
