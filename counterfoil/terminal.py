"""Printing for the commands. Text from agents and providers goes through here, and stays text."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from counterfoil.reports.safe_text import printable, printable_lines

# Into a pipe nothing is wrapped, so that ids and paths can be found and copied.
_PIPE_WIDTH = 1000
_MAX_PROSE_WIDTH = 100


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
    print(json.dumps(value, indent=2, default=str))


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text("-" if value in (None, "") else printable(str(value)))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with `>` is of numbers. None is shown as a dash."""
    made = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        made.add_column(
            heading.removeprefix(">"), justify="right" if heading[:1] == ">" else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, errors: bool = False) -> None:
    console(errors=errors).print(table(headings, rows))


def paragraph(text: str, style: str = "", *, indent: int = 0, bullet: str = "", errors: bool = False) -> None:
    """Wrapped to the terminal."""
    screen, margin = console(errors=errors), " " * indent
    lines = textwrap.wrap(
        printable(text),
        min(screen.width, _MAX_PROSE_WIDTH) if screen.is_terminal else screen.width,
        initial_indent=margin + bullet,
        subsequent_indent=margin + " " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
    say("\n".join(lines), style, errors=errors)


def suggest(purpose: str, command: str, *, indent: int = 0) -> None:
    """The command is never wrapped, so that it can be copied."""
    paragraph(f"{purpose}:", indent=indent)
    say(f"{' ' * indent}  {command}", "cyan")


def format_utc(time: str) -> str:
    """A row's time, to the second."""
    return f"{time[:10]} {time[11:19]} UTC"
