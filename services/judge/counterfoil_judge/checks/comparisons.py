"""Compares the values in a JSON document or a text with what a check requires of them."""

from collections.abc import Sequence

from pydantic import JsonValue

from counterfoil.formats.case import Case
from counterfoil.formats.checks.base import CountRange, quote_value
from counterfoil.formats.checks.comparisons import Bounds, Selection, enough_hold
from counterfoil_judge.deliveries import ReadLimitExceeded


def compare_values(
    values: Sequence[JsonValue], bounds: Bounds, count: CountRange | None, case: Case
) -> tuple[bool, str]:
    """Whether enough of them hold, and what they are."""
    holding = [bounds.holds(value, case) for value in values]
    if len(values) < 2:
        return enough_hold(holding, count), quote_value(values[0]) if values else "absent"
    misfits = [value for value, holds in zip(values, holding, strict=True) if not holds]
    example = f", but not {quote_value(misfits[0])}" if misfits else ""
    return enough_hold(holding, count), f"{len(values):,} values, of which {sum(holding):,} fit{example}"


def compare_selection(selection: Selection, document: JsonValue, case: Case) -> tuple[bool, str]:
    # Imported late: most suites have no use for it.
    from counterfoil.formats.checks.json_paths import select

    try:
        values = select(selection.at, document)
    except ValueError as error:
        raise ReadLimitExceeded(f"{selection.at} is not read: {error}") from None
    holds, seen = compare_values(values, selection, selection.count, case)
    return holds, f"{selection.at} {'has' if values[1:] else 'is'} {seen}"
