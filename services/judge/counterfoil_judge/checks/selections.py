"""Holds the values in a JSON document against what is demanded of them."""

from collections.abc import Sequence

from pydantic import JsonValue

from counterfoil.formats.case import Case
from counterfoil.formats.checks.base import Range, quoted
from counterfoil.formats.checks.comparisons import Bounds, Selection, enough
from counterfoil_judge.deliveries import PastLimit


def weigh(values: Sequence[JsonValue], bounds: Bounds, count: Range | None, case: Case) -> tuple[bool, str]:
    """Whether enough of them hold, and what they are."""
    holding = [bounds.holds(value, case) for value in values]
    if len(values) < 2:
        return enough(holding, count), quoted(values[0]) if values else "absent"
    strays = [value for value, holds in zip(values, holding, strict=True) if not holds]
    example = f", but not {quoted(strays[0])}" if strays else ""
    return enough(holding, count), f"{len(values):,} values, of which {sum(holding):,} fit{example}"


def selected(selection: Selection, document: JsonValue, case: Case) -> tuple[bool, str]:
    # Imported late: most suites have no use for it.
    from counterfoil.formats.checks.json_paths import select

    try:
        values = select(selection.at, document)
    except ValueError as error:
        raise PastLimit(f"{selection.at} is not read: {error}") from None
    holds, seen = weigh(values, selection, selection.count, case)
    return holds, f"{selection.at} {'has' if values[1:] else 'is'} {seen}"
