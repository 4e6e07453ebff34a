"""The verdicts of a run, for a terminal. Every string is wrapped in Text, so none is read as markup."""

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from counterfoil.money import format_amount
from counterfoil.reports import totals, wording
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.notes import notes
from counterfoil.reports.text import printable, shortened
from counterfoil.v1.judge_pb2 import Judgment

_STYLES = {"pass": "green", "fail": "red", "invalid": "yellow"}
_OPEN = ("BLOCKED", "INCOMPLETE", "NOT_RUN")
_MOST_ROWS = 200
_MOST_EXPLAINED = 20
_MOST_CHARACTERS = 240


def verdicts(run: RunFolder) -> RenderableType:
    parts: list[RenderableType] = [_table(run)]
    troubled = [judgment for judgment in run.judgments if wording.verdict_word(judgment) != "pass"]
    for judgment in troubled[:_MOST_EXPLAINED]:
        parts += [Text(), _explanation(run, judgment)]
    if more := troubled[_MOST_EXPLAINED:]:
        parts += [Text(), Text(f"{len(more):,} more did not pass. report_detail.txt explains each.")]
    if cautions := notes(run):
        parts += [Text(), *(_plain(note, "dim") for note in cautions)]
    return Group(*parts)


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _brief(text: str, style: str = "") -> Text:
    return Text(shortened(printable(text), _MOST_CHARACTERS), style)


def _money(spent: totals.Spending) -> list[Text]:
    held = Text(format_amount(spent.held), "yellow" if spent.held else "")
    return [Text(format_amount(spent.charged)), held]


def _table(run: RunFolder) -> RenderableType:
    spec = run.manifest.spec
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, show_footer=True)
    table.add_column("Agent", "Total", overflow="fold")
    table.add_column("Case", overflow="fold")
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Score", justify="right", no_wrap=True)
    for heading, total in zip(("Charged", "Held"), _money(totals.spending(run.bundles)), strict=True):
        table.add_column(_plain(f"{heading} {spec.currency}"), total, justify="right", no_wrap=True)
    for trial in run.trials[:_MOST_ROWS]:
        judgment = trial.judgment
        verdict = wording.verdict_word(judgment)
        table.add_row(
            _plain(judgment.agent_id),
            _plain(wording.case_name(run, judgment)),
            Text(wording.spell_verdict(judgment), f"bold {_STYLES[verdict]}"),
            Text(wording.spell_score(judgment.score)),
            *_money(totals.spending([trial])),
        )
    more = len(run.trials) - _MOST_ROWS
    rest = [Text(f"The total includes {more:,} more, which report.txt lists.", "dim")] if more > 0 else []
    return Group(table, *rest, Text(wording.spell_tally(totals.tally(run.trials))))


def _explanation(run: RunFolder, judgment: Judgment) -> RenderableType:
    verdict = wording.verdict_word(judgment)
    heading = Text.assemble(
        _plain(wording.trial_name(run, judgment), "bold"),
        (f" {wording.spell_trouble(judgment)}", _STYLES[verdict]),
        f". {wording.blame(judgment)}",
    )
    assertions = Table.grid(padding=(0, 2))
    assertions.add_column(no_wrap=True)
    assertions.add_column(overflow="fold")
    told: set[str] = set()
    for assertion in wording.not_passed(judgment):
        status = wording.status_word(assertion)
        line = _plain(assertion.id)
        # One cause often leaves several assertions open. It is told once.
        if assertion.observed and not (status in _OPEN and any(assertion.observed in each for each in told)):
            told.add(assertion.observed)
            line.append_text(_brief(f": {assertion.observed}", "dim"))
        assertions.add_row(Text(status, "red" if status in ("FAIL", "PARTIAL") else "yellow"), line)
    is_told = any(judgment.reason.endswith(" ".join(each.split())) for each in told if each)
    reason = [_brief(judgment.reason)] if judgment.reason and not is_told else []
    return Group(heading, Padding(Group(*reason, assertions), (0, 0, 0, 2), expand=False))
