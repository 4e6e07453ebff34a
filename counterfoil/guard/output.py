"""Everything that `guard` itself prints. It goes to standard error, and never gets in the command's way."""

import io
import json
import re
import sys
import textwrap
import threading
from collections import Counter
from contextlib import suppress
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

from counterfoil import terminal
from counterfoil.reports.safe_text import printable_lines

_NAME = "counterfoil: "
# Two notices are alike if they differ only in their ids, times and amounts.
_VARYING_WORDS = re.compile(r"\S*\d\S*")
_MAX_NOTICE_KINDS = 20


def _write(text: str) -> None:
    # A terminal that has hung up, or a closed pipe, must not cost the receipts or the exit status.
    with suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as stream:
        stream.write(text.encode(sys.stderr.encoding, "replace"))


def _wrapped(line: str, width: int) -> str:
    """A line that ends in a command stays whole, to be copied. So does an indented one, which is YAML."""
    if line.startswith("    ") or re.search(r": (counterfoil|sh) ", line):
        return line
    return textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


class GuardOutput:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        # For the JSON, in which they stand in place of the words.
        self._warnings: list[str] = []
        self._notice_counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def show(self, *parts: RenderableType) -> None:
        if self.as_json:
            return
        # Drawn apart from the stream, since Rich ends the process when its pipe is closed.
        real, drawn = terminal.console(errors=True), io.StringIO()
        console = Console(file=drawn, width=real.width, force_terminal=real.is_terminal)
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
        with self._lock:
            _write(drawn.getvalue())

    def say(self, text: str, style: str = "") -> None:
        first, *rest = printable_lines(text).split("\n")
        width = terminal.console(errors=True).width
        lines = [_wrapped(_NAME + first, width), *(_wrapped(f"  {line}", width) for line in rest)]
        self.show(Text.assemble((_NAME, "dim"), ("\n".join(lines).removeprefix(_NAME), style)))

    def warn(self, text: str) -> None:
        self._warnings.append(text)
        self.say(text, "yellow")

    def notice(self, text: str) -> None:
        """A loop can be refused a thousand times, so each kind of notice is shown once."""
        kind = _VARYING_WORDS.sub("", text.partition("\n")[0])
        if kind not in self._notice_counts and len(self._notice_counts) >= _MAX_NOTICE_KINDS:
            return
        self._notice_counts[kind] += 1
        if self._notice_counts[kind] == 1:
            self.warn(text)
        elif self._notice_counts[kind] == 2:
            self.say("That happened again. The rest are counted at the end.", "dim")

    def report(self, document: dict[str, Any]) -> None:
        """On a line of its own, which is the last."""
        _write(f"\n{json.dumps(document | {'warnings': self._warnings}, default=str)}\n")
