"""Compares what an item asks for with what a request asks for."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation


def same_value(wanted: str, given: str) -> bool:
    """Numbers are compared as numbers, so 5 is "5.0"."""
    try:
        return wanted == given or Decimal(wanted) == Decimal(given)
    except InvalidOperation:
        return False


def differing_param(wanted: Mapping[str, str], given: Mapping[str, str]) -> str | None:
    """The first wanted parameter that is missing or has another value."""
    wrong = (
        name for name in sorted(wanted) if name not in given or not same_value(wanted[name], given[name])
    )
    return next(wrong, None)
