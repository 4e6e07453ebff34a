"""Finds a provider's real key in what is about to be handed to a program."""

from collections.abc import Iterable

# A shorter key is a stand-in for a local server, and may be part of an innocent value by chance.
_TELLING_LENGTH = 8


def holds_key(text: str, keys: Iterable[str]) -> bool:
    return any(key in text if len(key) >= _TELLING_LENGTH else key == text.strip() for key in keys)
