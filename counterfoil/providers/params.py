"""A request's parameters, which are text: reads the numbers in them, and compares them."""

import re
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


def number_in(text: str) -> Decimal | None:
    """A plain number, with or without an `s` for seconds."""
    found = re.fullmatch(r"\s*([0-9]{1,12}(?:\.[0-9]{1,30})?)s?\s*", text)
    return Decimal(found[1]) if found else None


def format_number(number: Decimal) -> str:
    return f"{number.normalize():f}"


def without_unit(text: str) -> str:
    """For `same_value`, where "5s" is to be 5."""
    number = number_in(text)
    return text if number is None else format_number(number)
