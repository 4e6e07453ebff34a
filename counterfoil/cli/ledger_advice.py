"""Sentences that fit the terminal, and commands that work as they are printed."""

import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

from counterfoil.cli import output
from counterfoil.cli.options import Target
from counterfoil.reports.safe_text import printable

_WIDEST = 100


def explain(text: str, style: str = "", *, indent: int = 0, bullet: str = "", errors: bool = False) -> None:
    console, margin = output.console(errors=errors), " " * indent
    lines = textwrap.wrap(
        printable(text),
        min(console.width, _WIDEST) if console.is_terminal else console.width,
        initial_indent=margin + bullet,
        subsequent_indent=margin + " " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
    output.say("\n".join(lines), style, errors=errors)


def warn(text: str) -> None:
    explain(text, "yellow", errors=True)


def suggest(purpose: str, command: str, *, indent: int = 0) -> None:
    """The command is never wrapped, so that it can be copied."""
    explain(f"{purpose}:", indent=indent)
    output.say(f"{' ' * indent}  {command}", "cyan")


@dataclass(frozen=True)
class Advice:
    """Spells commands that find the same records and keys as this one."""

    target: Target
    env_file: Path | None = None

    def command(self, *words: str, keyed: bool = False) -> str:
        keys = ("--env-file", str(self.env_file)) if keyed and self.env_file else ()
        return shlex.join(("counterfoil", "ledger", *words, *keys)) + self.target.flags()
