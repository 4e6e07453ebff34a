"""A run's progress, on standard error."""

import signal
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from decimal import Decimal

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from counterfoil import clock
from counterfoil.api.client import Client
from counterfoil.api.results import RunResult
from counterfoil.api.runs import Runs
from counterfoil.cli.client import TerminalListener
from counterfoil.cli.options import global_options
from counterfoil.cli.plan import show_cost, show_estimate, show_lanes
from counterfoil.command_hints import with_flags
from counterfoil.errors import RunInterrupted, RunStopped
from counterfoil.money import format_money, to_micros
from counterfoil.project.estimate import OpenEstimate, StagedEstimate
from counterfoil.reports.formatting import format_seconds
from counterfoil.reports.safe_text import pluralize, printable, truncate
from counterfoil.terminal import console, say
from counterfoil.worker.listener import RunEvent, RunStart

_TO_REVIEW, _NOT_STARTED = "to review", "not_started"
_STYLES = {"pass": "green", "fail": "red", "invalid": "yellow", _TO_REVIEW: "cyan"}
_MAX_AGENTS_SHOWN = 12
_LATEST_SHOWN = 5
# Into a log: this many verdicts, and then the totals after each tenth of the run.
_MAX_LOGGED, _STEPS = 12, 10
_MAX_WARNINGS = 8
_COLOURS = ("cyan", "magenta", "blue", "green")
_MAX_LIVE_LINES = 12


class EventProgress:
    """Of a staged suite: a line for each event, and on a terminal a live line for each agent."""

    def __init__(self, trials: Mapping[str, int]) -> None:
        """`trials` says how many each participant has."""
        agent_ids = list(trials)
        self.console = console(errors=True)
        self._width = max(map(len, agent_ids))
        self._colours = {agent_id: _COLOURS[n % len(_COLOURS)] for n, agent_id in enumerate(agent_ids)}
        self._doing = dict.fromkeys(agent_ids, "starting")
        self._left = dict(trials)
        self._spinner = Spinner("dots")

    def event(self, event: RunEvent) -> None:
        case = printable(event.case_id) + (f" #{event.repetition}" if event.repetition > 1 else "")
        if event.phase:
            self._doing[event.agent_id] = f"{case}: {event.phase.replace('_', ' ')}"
        else:
            self._left[event.agent_id] -= 1
        if event.verdict == _NOT_STARTED:
            return
        line = Text.assemble(
            (f"{event.at.astimezone():%H:%M:%S} ", "dim"),
            (f"{event.agent_id:<{self._width}} ", self._colours[event.agent_id]),
            (f"{case} ", "dim"),
            (truncate(printable(event.text.partition("\n")[0]), 200), "yellow" if event.notable else ""),
        )
        self.console.print(line, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.console.print(Text(printable(text), "yellow"), soft_wrap=True)

    def __rich__(self) -> Table:
        lines = Table.grid(padding=(0, 1))
        for agent_id in [each for each, left in self._left.items() if left > 0][:_MAX_LIVE_LINES]:
            lines.add_row(
                self._spinner, Text(agent_id, self._colours[agent_id]), Text(self._doing[agent_id], "dim")
            )
        return lines


class VerdictProgress:
    """Of an evaluation: one live display on a terminal, and a few lines elsewhere."""

    def __init__(self, trials: Mapping[str, int], currency: str) -> None:
        """`trials` says how many each agent has."""
        self.console = console(errors=True)
        self._planned, self._currency = dict(trials), currency
        self._verdicts: dict[str, Counter[str]] = {agent_id: Counter() for agent_id in trials}
        self._costs: Counter[str] = Counter()
        self._latest: deque[Text] = deque(maxlen=_LATEST_SHOWN)
        self._began = clock.now()
        self._logged = 0
        self._warnings: set[str] = set()

    def event(self, event: RunEvent) -> None:
        if not event.verdict:
            return
        if event.verdict == _NOT_STARTED:
            self._planned[event.agent_id] -= 1
            return
        self._verdicts[event.agent_id][_label(event)] += 1
        self._costs[event.agent_id] += to_micros(event.cost or Decimal())
        # A run that is resumed is told again of all that was judged before.
        if event.at < self._began:
            return
        self._latest.append(_verdict_line(event))
        if not self.console.is_terminal:
            self._log(event)

    def _log(self, event: RunEvent) -> None:
        planned, verdicts = sum(self._planned.values()), sum(self._verdicts.values(), Counter[str]())
        if self._logged < _MAX_LOGGED and (planned <= _MAX_LOGGED or _label(event) in ("fail", "invalid")):
            self._logged += 1
            self.console.print(self._latest[-1], soft_wrap=True)
        judged = verdicts.total()
        if planned > _MAX_LOGGED and judged * _STEPS // planned > (judged - 1) * _STEPS // planned:
            self.console.print(
                Text(f"{judged:,} of {planned:,} judged: ") + self._tally(verdicts, self._costs.total())
            )

    def warn(self, text: str) -> None:
        """What goes wrong for one trial often does for hundreds."""
        if text not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(text)
            self.console.print(Text(printable(text), "yellow"), soft_wrap=True)

    def _tally(self, verdicts: Counter[str], cost: int) -> Text:
        counts = (
            Text(f"{verdicts[name]:,} {name}", style if verdicts[name] else "dim")
            for name, style in _STYLES.items()
            if verdicts[name] or name != _TO_REVIEW
        )
        return Text(", ").join([*counts, Text(format_money(cost, self._currency))])

    def __rich__(self) -> Group:
        agents = Table.grid(padding=(0, 1))
        for agent_id, planned in list(self._planned.items())[:_MAX_AGENTS_SHOWN]:
            verdicts = self._verdicts[agent_id].copy()
            agents.add_row(
                Text(agent_id, "bold"),
                ProgressBar(planned, verdicts.total(), width=14),
                Text(f"{verdicts.total():,}/{planned:,}"),
                self._tally(verdicts, self._costs[agent_id]),
            )
        elapsed = format_seconds(int((clock.now() - self._began).total_seconds()))
        judged = sum(verdicts.copy().total() for verdicts in self._verdicts.values())
        over = judged >= sum(self._planned.values())
        advice = "Writing the reports." if over else "Ctrl-C stops it, and it can be resumed."
        return Group(agents, *self._latest.copy(), Text(f"{elapsed}. {advice}", "dim"))


def _label(event: RunEvent) -> str:
    return _TO_REVIEW if event.awaits_review else event.verdict or ""


def _verdict_line(event: RunEvent) -> Text:
    case = printable(event.case_id) + (f" #{event.repetition}" if event.repetition > 1 else "")
    reason = "" if event.awaits_review else printable(event.text.partition(". ")[2])
    return Text.assemble(
        (f"{_label(event):<10}", _STYLES[_label(event)]),
        f"{event.agent_id} {case}",
        (f": {truncate(reason, 160)}" if reason else "", "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )


class _ProgressListener(TerminalListener):
    def __init__(self, displays: ExitStack) -> None:
        self._displays = displays
        self._progress: EventProgress | VerdictProgress | None = None

    def on_estimate(self, estimate: StagedEstimate | OpenEstimate, *, covered: bool) -> None:
        if isinstance(estimate, OpenEstimate):
            show_cost(estimate, errors=True)
        elif covered:
            show_lanes(estimate, errors=True)
        else:
            show_estimate(estimate, errors=True)

    def on_queued(self, run_id: str) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"Waiting for a worker to start run {run_id}.", "dim", errors=True)

    def on_start(self, run: RunStart) -> None:
        # A job in the background ignores SIGINT, so SIGTERM stops a run just as gently.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        subject = run.suite_id if run.is_open else f"suite {run.suite_id}"
        say(
            f"Run {run.run_id}: {pluralize(sum(run.trials.values()), 'trial')} of {subject}",
            "bold",
            errors=True,
        )
        self._progress = progress = (
            VerdictProgress(run.trials, run.currency) if run.is_open else EventProgress(run.trials)
        )
        if progress.console.is_terminal:
            self._displays.enter_context(
                Live(
                    progress,
                    console=progress.console,
                    transient=True,
                    refresh_per_second=8,
                    redirect_stdout=False,
                )
            )

    def on_event(self, event: RunEvent) -> None:
        assert self._progress is not None
        self._progress.event(event)

    def on_warning(self, text: str) -> None:
        if self._progress:
            self._progress.warn(with_flags(text, global_options.flags))
        else:
            super().on_warning(text)


def run_with_progress(client: Client, start: Callable[[Runs], RunResult]) -> RunResult:
    with ExitStack() as displays:
        try:
            return start(client.with_listener(_ProgressListener(displays)).runs)
        except RunStopped as stopped:
            raise RunInterrupted(str(stopped)) from None
