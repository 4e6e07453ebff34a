"""Reads a dataset, in whichever form its name says, into samples."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from counterfoil.artifacts.trees import Files
from counterfoil.errors import InputError
from counterfoil.formats.datasets.delimited import read_delimited, read_prompts
from counterfoil.formats.datasets.json_rows import read_json, read_json_lines, row_of
from counterfoil.formats.datasets.rows import MAX_FILE_BYTES, MAX_SAMPLES, PROMPT, Row, too_many_samples
from counterfoil.formats.datasets.sample_ids import SAMPLE_ID, sample_ids


@dataclass(frozen=True)
class Sample:
    id: str
    # Its file and line.
    place: str
    fields: dict[str, Any]
    # Why a column's cell cannot be used.
    unusable: dict[str, str] = field(default_factory=dict)
    # Whether "" and null were written on purpose, and so may fill a placeholder.
    empty_is_a_value: bool = False


def _rows(files: Files, path: str, columns: Collection[str]) -> Iterator[Row]:
    match PurePosixPath(path).suffix.lower():
        case ".csv":
            return read_delimited(files, path, columns, usual=",")
        case ".tsv" | ".tab":
            return read_delimited(files, path, columns, usual="\t")
        case ".txt":
            return read_prompts(files, path, columns)
        case ".jsonl" | ".ndjson":
            return read_json_lines(files, path, columns)
        case ".json":
            return read_json(files, path, columns)
        case ".xlsx" | ".xlsm":
            # openpyxl takes a fifth of a second to import.
            from counterfoil.formats.datasets.xlsx import read_xlsx

            return read_xlsx(files, path, columns)
    raise InputError(
        f"{files.label(path)}:1: a dataset's name ends in .csv, .tsv, .xlsx, .json, .jsonl or .txt. "
        "Save it in one of these forms."
    )


def _samples(
    found: Iterable[Row], source: str, id_column: str | None, shown: Collection[str] | None
) -> list[Sample]:
    rows = list(islice(found, MAX_SAMPLES + 1))
    if len(rows) > MAX_SAMPLES:
        raise too_many_samples(rows[-1].place)
    if not rows:
        raise InputError(f"{source}: the dataset has no samples.")
    ids = sample_ids(rows, id_column, shown)
    return [Sample(each, row.place, row.fields, row.unusable) for each, row in zip(ids, rows, strict=True)]


def read_samples(
    files: Files,
    path: str,
    *,
    id_column: str | None = None,
    columns: Collection[str] = (),
    shown: Collection[str] | None = None,
) -> list[Sample]:
    """`columns` are the names that the templates use, which help to find the header and the separator.

    `shown` are those of them that the agent is given. It sees its case's id, so an id takes words from
    no other column. Without it, they may come from any.
    """
    label = files.label(path)
    with files.open(path) as file:
        if file.seek(0, 2) > MAX_FILE_BYTES:
            raise InputError(f"{label}:1: the file is larger than {MAX_FILE_BYTES >> 20} MiB. Split it.")
    asked_for = [*columns, *([id_column] if id_column else [])] or [PROMPT, SAMPLE_ID]
    return _samples(_rows(files, path, asked_for), f"{label}:1", id_column, shown)


def samples_from_rows(
    rows: Sequence[object],
    place_of: Callable[[int], str],
    *,
    id_column: str | None = None,
    shown: Collection[str] | None = None,
) -> list[Sample]:
    """For rows that are written in the YAML itself. `place_of` names a row's file and line by its index."""
    if not rows:
        raise InputError("The dataset has no samples. Add a row to it.")
    found = (row_of(row, place_of(index)) for index, row in enumerate(rows))
    return _samples(found, place_of(0), id_column, shown)
