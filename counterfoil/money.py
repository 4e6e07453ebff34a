"""Money is whole millionths of a currency unit inside, and decimal strings outside."""

import re
from decimal import ROUND_CEILING, Decimal

from counterfoil.errors import InputError

AmountLike = str | int | float | Decimal

MICROS_PER_UNIT = 1_000_000
# Far below what 64 bits hold, so that sums of amounts cannot overflow a column.
MAX_UNITS = 1_000_000_000

_AMOUNT = re.compile(r"[0-9]+(\.[0-9]*)?|\.[0-9]+")


def parse_amount(text: str) -> int:
    """An amount that a person typed, exactly."""
    if not _AMOUNT.fullmatch(text.strip()):
        raise InputError(f"{text!r} is not an amount. Write digits and a point, as in 5 or 0.04.")
    amount = Decimal(text)
    if amount > MAX_UNITS:
        raise InputError(f"{text} is more than the largest amount, {MAX_UNITS}.")
    if text.strip().partition(".")[2][6:].strip("0"):
        raise InputError(f"{text} has more than six decimal places. Round it.")
    return int(amount * MICROS_PER_UNIT)


def to_micros(amount: Decimal) -> int:
    """A computed cost. It is rounded up, so that a hold is never short."""
    return int((amount * MICROS_PER_UNIT).to_integral_value(ROUND_CEILING))


def format_amount(micros: int) -> str:
    """At least two decimal places, and as many more as it takes to be exact."""
    units, fraction = divmod(abs(micros), MICROS_PER_UNIT)
    return f"{'-' if micros < 0 else ''}{units}.{f'{fraction:06d}'.rstrip('0'):0<2}"


def format_money(micros: int, currency: str) -> str:
    return f"{format_amount(micros)} {currency}"


def to_decimal(micros: int) -> Decimal:
    """An amount for Python callers. It prints as `format_amount` does."""
    return Decimal(format_amount(micros))


def parse_option(option: str, amount: AmountLike | None) -> int | None:
    """An amount from a flag or an argument. A float counts as it prints, so 0.1 is exactly a tenth."""
    if amount is None:
        return None
    try:
        return parse_amount(f"{amount:f}" if isinstance(amount, Decimal) else str(amount))
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
