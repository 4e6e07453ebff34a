"""Limits on the text and amounts that callers and providers may put on the ledger."""

from google.protobuf.message import Message

from counterfoil.errors import InputError
from counterfoil.money import MAX_UNITS, MICROS_PER_UNIT

# Of micros or of tokens. Thousands of these still add up within 64 bits.
MAX_AMOUNT = MAX_UNITS * MICROS_PER_UNIT
MAX_TEXT = 2000


def truncated(text: str, limit: int = MAX_TEXT) -> str:
    """A provider's words, made fit to keep. They are never a reason to refuse a receipt."""
    kept = text[:limit].replace("\0", "\N{REPLACEMENT CHARACTER}")
    return kept if len(text) <= limit else kept[:-1] + "\N{HORIZONTAL ELLIPSIS}"


def is_amount(value: int) -> bool:
    return 0 <= value <= MAX_AMOUNT


def require(record: Message, *fields: str) -> None:
    if missing := [field for field in fields if not getattr(record, field)]:
        raise InputError(f"{record.DESCRIPTOR.name} needs {', '.join(missing)}.")


def require_amounts(record: Message, *fields: str) -> None:
    for field in fields:
        if not is_amount(value := getattr(record, field)):
            raise InputError(f"{record.DESCRIPTOR.name}.{field} is {value}; it must be 0 to {MAX_AMOUNT}.")
