"""A case as a template over a JSON Lines file: each line is a sample, and makes a case of its own."""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from counterfoil.artifacts.trees import Files
from counterfoil.errors import InputError
from counterfoil.formats.documents import MAX_FILE_BYTES, D, Loaded, parse_yaml, read_small, validate_document
from counterfoil.formats.yaml_nodes import MAX_DEPTH, Location, Unquoted, storable

MAX_SAMPLES = 100_000
_MAX_DATASET_BYTES = 256 << 20
_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")


@dataclass(frozen=True)
class Sample:
    id: str
    # Its file and line.
    place: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Template:
    """A YAML file that is read once, and may be filled in many times."""

    content: Any
    lines: dict[Location, int]
    name: str

    @classmethod
    def read(cls, files: Files, path: str) -> "Template":
        return cls(*parse_yaml(read_small(files, path), files.label(path)), files.label(path))

    def load(self, model: type[D], sample: Sample | None = None) -> Loaded[D]:
        if sample is None:
            return validate_document(model, self.content, self.lines, self.name)
        place = Loaded(model.model_construct(), f"{sample.place}, in {self.name}", self.lines)
        content = _fill(self.content, (), sample, place)
        # An assertion's id is used once in a suite.
        for assertion in _listed(content, "assertions"):
            if isinstance(assertion, dict) and isinstance(assertion.get("id"), str):
                assertion["id"] += f".{sample.id}"
        return validate_document(model, content, self.lines, place.name)


def _listed(content: object, name: str) -> list[Any]:
    found = content.get(name) if isinstance(content, dict) else None
    return found if isinstance(found, list) else []


def _fill(value: Any, at: Location, sample: Sample, place: Loaded[Any]) -> Any:
    """It works on parsed values, so a sample's text stays text, whatever it holds."""
    if isinstance(value, dict):
        return {name: _fill(child, (*at, name), sample, place) for name, child in value.items()}
    if isinstance(value, list):
        return [_fill(child, (*at, index), sample, place) for index, child in enumerate(value)]
    if not isinstance(value, str) or not _PLACEHOLDER.search(value):
        return value

    def field(match: re.Match[str]) -> Any:
        if match[1] not in sample.fields:
            raise place.error(at, f"the sample has no field {match[1]!r}.")
        return sample.fields[match[1]]

    def text(match: re.Match[str]) -> str:
        if not isinstance(given := field(match), str):
            raise place.error(at, f"{match[1]!r} is null, a list or an object, so it cannot stand in a text.")
        return given

    whole = _PLACEHOLDER.fullmatch(value)
    return field(whole) if whole else _PLACEHOLDER.sub(text, value)


def _as_typed(value: object, depth: int = 0) -> object:
    """Like YAML's unquoted values, numbers and truth values stay as typed until a field reads them."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {storable(name): _as_typed(child, depth + 1) for name, child in value.items()}
    if isinstance(value, list):
        return [_as_typed(child, depth + 1) for child in value]
    if type(value) is str:
        return storable(value)
    return Unquoted(json.dumps(value)) if isinstance(value, bool) else value


def _sample(line: str, place: str) -> Sample:
    if len(line) > MAX_FILE_BYTES:
        raise InputError(f"{place}: a line may have {MAX_FILE_BYTES:,} characters.")
    try:
        fields = _as_typed(json.loads(line, parse_int=Unquoted, parse_float=Unquoted, parse_constant=str))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}: broken JSON at column {error.colno}: {error.msg}. Each line is one whole object."
        ) from None
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None
    except RecursionError:
        raise InputError(f"{place}: a sample may nest {MAX_DEPTH} deep.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("sample_id"), str):
        raise InputError(f'{place}: each line is one object with a "sample_id", which never changes.')
    # An id that was taken from a file's name on macOS has its accents apart, and is still the same id.
    return Sample(unicodedata.normalize("NFC", str(fields["sample_id"])), place, fields)


def _lines(files: Files, path: str) -> Iterator[tuple[int, str]]:
    if files.ref(path).size > _MAX_DATASET_BYTES:
        raise InputError(f"{files.label(path)}:1: the file is larger than {_MAX_DATASET_BYTES >> 20} MiB.")
    with files.open(path) as file:
        data = file.read()
    try:
        yield from enumerate(io.StringIO(data.decode("utf-8-sig"), newline=None), 1)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{files.label(path)}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_samples(files: Files, path: str) -> list[Sample]:
    label = files.label(path)
    found: dict[str, Sample] = {}
    for number, line in _lines(files, path):
        if not line.strip():
            continue
        if len(found) == MAX_SAMPLES:
            raise InputError(f"{label}:{number}: a dataset may have {MAX_SAMPLES:,} samples.")
        sample = _sample(line, f"{label}:{number}")
        # Each becomes a folder's name, and some file systems do not tell capitals apart.
        if (first := found.setdefault(sample.id.casefold(), sample)) is not sample:
            raise InputError(f"{sample.place}: the sample_id {sample.id!r} is already used at {first.place}.")
    if not found:
        raise InputError(f"{label}:1: the dataset has no samples.")
    return list(found.values())
