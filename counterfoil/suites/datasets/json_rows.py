"""Rows from JSON and JSON Lines."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from counterfoil.artifacts.trees import Files
from counterfoil.documents.yaml_nodes import MAX_DEPTH, Unquoted, checked_text
from counterfoil.errors import InputError
from counterfoil.suites.datasets.rows import (
    PROMPT,
    CellCounter,
    DatasetRow,
    matching_columns,
    read_lines,
    read_text,
)

# It is parsed whole.
_MAX_JSON_BYTES = 64 << 20
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_DECODER = json.JSONDecoder(parse_int=Unquoted, parse_float=Unquoted, parse_constant=str)


def _as_typed(value: object, depth: int = 0) -> Any:
    """Like YAML's unquoted values, numbers and truth values stay as typed until a field reads them."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {checked_text(str(name)): _as_typed(child, depth + 1) for name, child in value.items()}
    if isinstance(value, list):
        return [_as_typed(child, depth + 1) for child in value]
    if type(value) is str:
        return checked_text(value)
    return Unquoted(json.dumps(value)) if isinstance(value, bool | int | float) else value


def row_of(value: object, place: str) -> DatasetRow:
    """A row is an object, or a text that is its prompt."""
    try:
        fields = _as_typed(value)
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None
    except RecursionError:
        raise InputError(f"{place}: a sample may nest {MAX_DEPTH} deep.") from None
    if isinstance(fields, str):
        return DatasetRow(place, {PROMPT: fields})
    if not isinstance(fields, dict):
        raise InputError(f'{place}: a sample is one object, such as {{"prompt": "A cup"}}, or one text.')
    return DatasetRow(place, fields)


def _separators(text: str) -> int:
    """About how many values it holds, if no text in it has commas."""
    return text.count(",") + text.count("[") + text.count("{")


def _parse(text: str, label: str, line: int, advice: str) -> object:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        at = f"{label}:{line + error.lineno - 1}"
        raise InputError(f"{at}: broken JSON at column {error.colno}: {error.msg}. {advice}") from None
    except RecursionError:
        raise InputError(f"{label}:{line}: a sample may nest {MAX_DEPTH} deep.") from None


def _read_lines(files: Files, path: str) -> Iterator[DatasetRow]:
    label = files.label(path)
    cells = CellCounter(label)
    for number, line in enumerate(read_lines(files, path), 1):
        if line.strip():
            cells.add(_separators(_STRING.sub("", line)), number)
            value = _parse(line.rstrip("\n"), label, number, "Each line is one whole object.")
            yield row_of(value, f"{label}:{number}")


def _has_an_object_a_line(text: str) -> bool:
    first, _, rest = text.lstrip().partition("\n")
    return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")


def _samples_in(content: object, label: str, columns: Collection[str]) -> list[object]:
    if isinstance(content, list):
        return content
    given = content if isinstance(content, dict) else {}
    lists = [name for name, value in given.items() if isinstance(value, list)]
    of_objects = [name for name in lists if any(isinstance(each, dict) for each in given[name])]
    lists = of_objects or lists
    beside = [name for name in given if name not in lists]
    if any(matching_columns(name, beside) for name in (*columns, PROMPT)) or not lists:
        raise InputError(f"{label}:1: the file must hold a list of samples, as in [{{...}}, {{...}}].")
    if len(lists) > 1:
        raise InputError(
            f"{label}:1: both {lists[0]!r} and {lists[1]!r} could be the list of samples. "
            "Keep one list, with an object for each sample."
        )
    return list(given[lists[0]])


def read_json(files: Files, path: str, columns: Collection[str]) -> Iterator[DatasetRow]:
    label = files.label(path)
    if files.ref(path).size > _MAX_JSON_BYTES:
        raise InputError(
            f"{label}:1: a JSON file may have {_MAX_JSON_BYTES >> 20} MiB. Save it as JSON Lines (.jsonl)."
        )
    text = read_text(files, path)
    if not text.strip():
        return
    CellCounter(label).add(_separators(text), 1)
    if _has_an_object_a_line(text):
        yield from _read_lines(files, path)
        return
    content = _parse(text, label, 1, "JSON has no comments, single quotes or comma before a closing bracket.")
    for number, value in enumerate(_samples_in(content, label, columns), 1):
        yield row_of(value, f"{label}, item {number}")


def read_json_lines(files: Files, path: str, columns: Collection[str]) -> Iterator[DatasetRow]:
    """People give either ending to either form."""
    is_a_list = next(read_lines(files, path), "").startswith("[")
    return read_json(files, path, columns) if is_a_list else _read_lines(files, path)
