"""Fills a YAML file's placeholders from a sample. One that cannot be filled is an error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from counterfoil.artifacts.trees import Files, StoredTree
from counterfoil.documents.document import D, Document, Loaded, parse_yaml, read_small, validate_document
from counterfoil.documents.yaml_nodes import Location
from counterfoil.suites.datasets.rows import is_empty, matching_columns, suggest_column
from counterfoil.suites.datasets.samples import Sample

# After two braces, as in {{"size": 2}}, this shows JSON and no placeholder.
_JSON_KEY = r"""[\s{]*["'][^"'{}]*["']\s*:"""
# {{"{"}} gives a brace as text.
_PLACEHOLDER = re.compile(r"\{\{(?!" + _JSON_KEY + r')(?:\s*"(?P<braces>[{}]+)"\s*|(?P<name>[^{}]*+))\}\}')
_UNCLOSED = re.compile(r"\{\{(?!" + _JSON_KEY + r").{0,40}|\{%.{0,40}%\}|\uff5b\uff5b.{0,40}")
# How other tools write a placeholder. It is taken for one only if it names a column.
_OTHER_SYNTAX = re.compile(
    r"\$?[{\uff5b]([^{}\n]{1,100}?)[}\uff5d]|\[\[([^\[\]\n]{1,100})\]\]|<<([^<>\n]{1,100})>>"
)
_STEP = re.compile(r"\.([^.\[]+)|\[(\d{1,9})\]")
_AS_TEXT = 'For a brace as text, write {{"{"}}.'


class _CannotFill(Exception):
    """The cause, to which the file and line are still to be added."""


@dataclass(frozen=True)
class Template:
    """A YAML file that is read once, and may be filled in many times."""

    content: Any
    lines: dict[Location, int]
    name: str
    # A run's stored suite passed the checks of its day, and must open for good.
    is_stored: bool = False

    @classmethod
    def read(cls, files: Files, path: str) -> "Template":
        label = files.label(path)
        return cls(*parse_yaml(read_small(files, path), label), label, isinstance(files, StoredTree))

    def placeholders(self) -> set[str]:
        found = (match["name"] for text in _texts(self.content) for match in _PLACEHOLDER.finditer(text))
        return {name.strip() for name in found if name and name.strip()}

    def fill(self, sample: Sample) -> Any:
        """It works on parsed values, so a sample's text stays text, whatever it holds."""
        return self._fill(self.content, (), sample)

    def load(self, model: type[D], sample: Sample | None = None) -> Loaded[D]:
        if sample is None:
            return validate_document(model, self.content, self.lines, self.name)
        content = self.fill(sample)
        # An assertion's id is used once in a suite.
        for assertion in _listed(content, "assertions"):
            if isinstance(assertion, dict) and isinstance(assertion.get("id"), str):
                assertion["id"] += f".{sample.id}"
        return validate_document(model, content, self.lines, self._name_with(sample))

    def _name_with(self, sample: Sample) -> str:
        return f"{sample.place}, in {self.name}"

    def _fill(self, value: Any, at: Location, sample: Sample) -> Any:
        if isinstance(value, list):
            return [self._fill(child, (*at, index), sample) for index, child in enumerate(value)]
        try:
            if isinstance(value, dict):
                if not self.is_stored and (key := next(filter(_PLACEHOLDER.search, value), None)):
                    raise _CannotFill(f"{key!r} is a field's name, and a placeholder can only be in a value.")
                return {name: self._fill(child, (*at, name), sample) for name, child in value.items()}
            return self._fill_text(value, sample) if isinstance(value, str) else value
        except _CannotFill as cause:
            raise Loaded(Document(), self._name_with(sample), self.lines).error(at, str(cause)) from None

    def _fill_text(self, text: str, sample: Sample) -> Any:
        if not self.is_stored:
            _refuse_lookalikes(_PLACEHOLDER.sub("\n", text), sample)

        def value_of(match: re.Match[str]) -> Any:
            try:
                value = match["braces"] or _look_up(match["name"].strip(), sample)
                if not isinstance(value, str) and match[0] != text:
                    raise _CannotFill(
                        f"{match[0]} is null, a list or an object, so it cannot stand in a text."
                    )
            except _CannotFill:
                if self.is_stored:
                    return match[0]
                raise
            return value

        if whole := _PLACEHOLDER.fullmatch(text):
            return value_of(whole)
        return _PLACEHOLDER.sub(value_of, text) if _PLACEHOLDER.search(text) else text


def _listed(content: object, name: str) -> list[Any]:
    found = content.get(name) if isinstance(content, dict) else None
    return found if isinstance(found, list) else []


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        for child in children:
            yield from _texts(child)


def _refuse_lookalikes(text: str, sample: Sample) -> None:
    if found := _UNCLOSED.search(text):
        raise _CannotFill(f"{found[0]!r} is no placeholder. Write one as {{{{column}}}}. {_AS_TEXT}")
    for found in _OTHER_SYNTAX.finditer(text):
        name = (found[1] or found[2] or found[3]).strip()
        if not name.isdigit() and matching_columns(name, sample.fields):
            raise _CannotFill(f"{found[0]!r} would be sent as it stands. Write {{{{{name}}}}}. {_AS_TEXT}")


def _one_column(name: str, fields: dict[str, Any]) -> str | None:
    found = matching_columns(name, fields)
    if len(found) > 1:
        raise _CannotFill(f"{name!r} could be {found[0]!r} or {found[1]!r}. Spell it as one of them.")
    return found[0] if found else None


def _nested(value: Any, path: str, start: int) -> Any:
    """Follows the steps of `a.b[0].c` from `start` on."""
    while start < len(path):
        if not (step := _STEP.match(path, start)):
            raise _CannotFill(f"{path!r} is no field. Write a nested one as a.b or a[0].b.")
        key = step[1] or step[2]
        if isinstance(value, dict) and (found := _one_column(key, value)) is not None:
            value = value[found]
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(value):
            value = value[int(key)]
        else:
            advice = f" {suggest_column(key, value)}" if isinstance(value, dict) else ""
            raise _CannotFill(f"this sample's {path[:start]!r} has no {key!r}.{advice}")
        start = step.end()
    return value


def _look_up(name: str, sample: Sample) -> Any:
    # A column's own name may have dots in it.
    first = name if _one_column(name, sample.fields) is not None else re.split(r"[.\[]", name)[0]
    if (column := _one_column(first, sample.fields)) is None:
        raise _CannotFill(f"the sample has no field {name!r}. {suggest_column(name, sample.fields)}")
    if column in sample.unusable:
        raise _CannotFill(f"the column {column!r} cannot be used: {sample.unusable[column]}.")
    value = _nested(sample.fields[column], name, len(first))
    if is_empty(value) and not sample.empty_is_a_value:
        raise _CannotFill(f"{name!r} is empty in this row. Fill the cell in, or remove the row.")
    return value
