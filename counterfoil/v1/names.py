"""The services' names, and enum values as people read them: SUBMISSION_STATE_NOT_SENT is NOT_SENT."""

from typing import Any

_UNSPECIFIED = "UNSPECIFIED"

SERVICES = ("dispatcher", "ledger", "submitter", "review", "judge")


def _prefix(enum: Any) -> str:
    return str(enum.Name(0)).removesuffix(_UNSPECIFIED)


def name_of(enum: Any, value: int) -> str:
    return str(enum.Name(value)).removeprefix(_prefix(enum))


def word_of(enum: Any, value: int) -> str | None:
    """The name in lower case, or None where the value was never set."""
    return name_of(enum, value).lower() if value else None


def value_of(enum: Any, name: str) -> Any:
    return enum.Value(_prefix(enum) + name.upper())
