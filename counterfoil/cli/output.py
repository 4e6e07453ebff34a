"""Printing. Text from agents and providers goes through here, and stays text."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from counterfoil.reports.safe_text import pluralize as pluralize
from counterfoil.reports.safe_text import printable, printable_lines

# Into a pipe nothing is wrapped, so that ids and paths can be found and copied.
_PIPE_WIDTH = 1000


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    return Console(
        file=stream,
        highlight=False,
        markup=False,
        emoji=False,
        width=None if stream.isatty() else _PIPE_WIDTH,
    )


def say(text: str = "", style: str = "", *, errors: bool = False) -> None:
    console(errors=errors).print(Text(printable_lines(text), style), soft_wrap=True)


def warn(text: str) -> None:
    say(text, "yellow", errors=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text | None]]) -> Table:
    """A heading that starts with `>` is of numbers. None is shown as a dash."""
    made = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        made.add_column(
            heading.removeprefix(">"), justify="right" if heading[:1] == ">" else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell or "-")) for cell in row))
    return made
