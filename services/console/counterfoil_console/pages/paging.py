"""Numbered pages of a list that is at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

Entry = TypeVar("Entry")
PageNumber = Annotated[int, Query(alias="page", ge=1)]


@dataclass(frozen=True)
class NumberedPage(Generic[Entry]):
    entries: Sequence[Entry]
    number: int
    count: int


def numbered_page(entries: Sequence[Entry], number: int, size: int) -> NumberedPage[Entry]:
    """Past the end is the last page, since a live list can shrink."""
    count = max(math.ceil(len(entries) / size), 1)
    number = min(number, count)
    return NumberedPage(entries[(number - 1) * size : number * size], number, count)
