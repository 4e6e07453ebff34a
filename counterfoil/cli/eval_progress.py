"""The progress of open cases, on standard error: one live display on a terminal, a few lines elsewhere."""

from collections import Counter, deque
from collections.abc import Mapping

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from counterfoil import clock
from counterfoil.cli import output
from counterfoil.money import format_money
from counterfoil.reports.formatting import format_seconds
from counterfoil.reports.safe_text import printable, truncate
from counterfoil.v1.run_pb2 import Event

_TO_REVIEW = "to review"
_STYLES = {"pass": "green", "fail": "red", "invalid": "yellow", _TO_REVIEW: "cyan"}
_MOST_AGENTS_SHOWN = 12
_LATEST_SHOWN = 5
# Into a log: this many verdicts, and then the totals after each tenth of the run.
_MOST_LOGGED, _STEPS = 12, 10
_MOST_WARNINGS = 8


class VerdictProgress:
    def __init__(self, trials: Mapping[str, int], currency: str) -> None:
        """`trials` says how many each agent has."""
        self.console = output.console(errors=True)
        self._planned, self._currency = trials, currency
        self._verdicts: dict[str, Counter[str]] = {agent_id: Counter() for agent_id in trials}
        self._costs: Counter[str] = Counter()
        self._latest: deque[Text] = deque(maxlen=_LATEST_SHOWN)
        self._began = clock.now()
        self._logged = 0
        self._warnings: set[str] = set()

    def event(self, event: Event) -> None:
        if not event.verdict:
            return
        self._verdicts[event.agent_id][_standing(event)] += 1
        self._costs[event.agent_id] += event.cost_micros
        # A run that is resumed is told again of all that was judged before.
        if clock.moment_of(event.at) < self._began:
            return
        self._latest.append(_verdict_line(event))
        if not self.console.is_terminal:
            self._log(event)

    def _log(self, event: Event) -> None:
        planned, verdicts = sum(self._planned.values()), sum(self._verdicts.values(), Counter[str]())
        if self._logged < _MOST_LOGGED and (
            planned <= _MOST_LOGGED or _standing(event) in ("fail", "invalid")
        ):
            self._logged += 1
            self.console.print(self._latest[-1], soft_wrap=True)
        judged = verdicts.total()
        if planned > _MOST_LOGGED and judged * _STEPS // planned > (judged - 1) * _STEPS // planned:
            self.console.print(
                Text(f"{judged:,} of {planned:,} judged: ") + self._tally(verdicts, self._costs.total())
            )

    def trouble(self, text: str) -> None:
        """What goes wrong for one trial often does for hundreds."""
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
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
        for agent_id, planned in list(self._planned.items())[:_MOST_AGENTS_SHOWN]:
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


def _standing(event: Event) -> str:
    return _TO_REVIEW if event.awaits_review else event.verdict


def _verdict_line(event: Event) -> Text:
    case = printable(event.case_id) + (f" #{event.repetition}" if event.repetition > 1 else "")
    reason = "" if event.awaits_review else printable(event.text.partition(". ")[2])
    return Text.assemble(
        (f"{_standing(event):<10}", _STYLES[_standing(event)]),
        f"{event.agent_id} {case}",
        (f": {truncate(reason, 160)}" if reason else "", "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )
