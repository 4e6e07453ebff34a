"""A run's progress, on standard error: a line an event, and on a terminal a live line an agent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from counterfoil import clock
from counterfoil.cli import output
from counterfoil.cli.eval_progress import VerdictProgress
from counterfoil.reports.safe_text import printable, truncate
from counterfoil.v1.kinds import OPEN
from counterfoil.v1.names import name_of
from counterfoil.v1.run_pb2 import Event, Manifest, Phase

_COLOURS = ("cyan", "magenta", "blue", "green")
_MOST_LIVE_LINES = 12


class Progress:
    def __init__(self, trials: Mapping[str, int]) -> None:
        """`trials` says how many each participant has."""
        agent_ids = list(trials)
        self.console = output.console(errors=True)
        self._width = max(map(len, agent_ids))
        self._colours = {agent_id: _COLOURS[n % len(_COLOURS)] for n, agent_id in enumerate(agent_ids)}
        self._doing = dict.fromkeys(agent_ids, "starting")
        self._left = dict(trials)
        self._spinner = Spinner("dots")

    def event(self, event: Event) -> None:
        case = printable(event.case_id) + (f" #{event.repetition}" if event.repetition > 1 else "")
        if event.phase:
            self._doing[event.agent_id] = f"{case}: {name_of(Phase, event.phase).replace('_', ' ').lower()}"
        else:
            self._left[event.agent_id] -= 1
        line = Text.assemble(
            (f"{clock.moment_of(event.at).astimezone():%H:%M:%S} ", "dim"),
            (f"{event.agent_id:<{self._width}} ", self._colours[event.agent_id]),
            (f"{case} ", "dim"),
            (truncate(printable(event.text.partition("\n")[0]), 200), "yellow" if event.notable else ""),
        )
        self.console.print(line, soft_wrap=True)

    def trouble(self, text: str) -> None:
        self.console.print(Text(printable(text), "yellow"), soft_wrap=True)

    def __rich__(self) -> Table:
        lines = Table.grid(padding=(0, 1))
        for agent_id in [each for each, left in self._left.items() if left > 0][:_MOST_LIVE_LINES]:
            lines.add_row(
                self._spinner, Text(agent_id, self._colours[agent_id]), Text(self._doing[agent_id], "dim")
            )
        return lines


@contextmanager
def showing(manifest: Manifest) -> Iterator[Progress | VerdictProgress]:
    trials, spec = Counter(trial.agent_id for trial in manifest.trials), manifest.spec
    progress = VerdictProgress(trials, spec.currency) if spec.evaluation_profile == OPEN else Progress(trials)
    if not progress.console.is_terminal:
        yield progress
        return
    with Live(
        progress, console=progress.console, transient=True, refresh_per_second=8, redirect_stdout=False
    ):
        yield progress
