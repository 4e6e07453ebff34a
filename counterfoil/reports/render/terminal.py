"""The verdicts of a run, for a terminal. Every string is wrapped in Text, so none is read as markup."""

from collections import defaultdict
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from counterfoil.command_hints import with_flags
from counterfoil.money import format_amount
from counterfoil.reports import formatting, stats
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.headline import describe_lead, rating_leads
from counterfoil.reports.notes import notes
from counterfoil.reports.render import tables
from counterfoil.reports.safe_text import pluralize, printable, truncate
from counterfoil.v1.findings import with_expected
from counterfoil.v1.judge_pb2 import Judgment
from counterfoil.v1.run_terms import REVIEW_PENDING

_STYLES = {"pass": "green", "fail": "red", "invalid": "yellow"}
_UNDECIDED = ("BLOCKED", "INCOMPLETE", "NOT_RUN")
_MAX_ROWS = 200
_MAX_EXPLAINED = 20
_MAX_CAUSES = 8
_MAX_CHARACTERS = 300


def verdicts(run: RunFolder, flags: str = "") -> RenderableType:
    """`flags` leads a suggested command to the same records."""
    if run.is_open:
        return _by_agent(run, flags)
    parts: list[RenderableType] = [_table(run), *_ratings(run)]
    not_passed = [judgment for judgment in run.judgments if formatting.did_not_pass(judgment)]
    for judgment in not_passed[:_MAX_EXPLAINED]:
        parts += [Text(), _explanation(run, judgment)]
    if more := not_passed[_MAX_EXPLAINED:]:
        parts += [Text(), Text(f"{len(more):,} more did not pass. report_detail.txt explains each.")]
    if run_notes := notes(run):
        parts += [Text(), *(_plain(with_flags(note, flags), "dim") for note in run_notes)]
    return Group(*parts)


def _laid_out(content: tables.ReportTable) -> Table:
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, numeric in zip(content.names, content.numeric, strict=True):
        table.add_column(name, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
    for row in content.rows:
        table.add_row(*map(_plain, row))
    return table


def _ratings(run: RunFolder) -> list[RenderableType]:
    lines = Table.grid(padding=(0, 2))
    for name, agent_id, mean, interval, _, note in tables.ratings_table(run).rows:
        lines.add_row(*map(_plain, (name, agent_id, mean, f"95% interval {interval}")), _plain(note, "dim"))
    return [lines, *(_plain(each, "bold") for each in rating_leads(run))] if lines.rows else []


def _by_agent(run: RunFolder, flags: str) -> RenderableType:
    """However many trials there are, it fits on a screen or two."""
    agents = tables.participants_table(run)
    spent = formatting.format_cost(stats.spending(run.bundles), run.manifest.spec.currency)
    tally = f"{formatting.format_verdict_counts(stats.count_verdicts(run.trials))}. {spent}."
    parts: list[RenderableType] = [_laid_out(agents), _plain(agents.lead, "dim"), Text(), _plain(tally)]
    if lead := describe_lead(run):
        parts.append(_plain(with_flags(lead, flags), "bold"))
    parts += _ratings(run)
    if causes := list(_causes(run, flags)):
        parts += [Text(), *causes]
    if run_notes := notes(run):
        parts += [Text(), *(_plain(with_flags(note, flags), "dim") for note in run_notes)]
    return Group(*parts)


def _causes(run: RunFolder, flags: str) -> Iterator[RenderableType]:
    """Trials that did not pass for the same kind of reason are shown once, by the first of them."""
    alike: dict[tuple[str, ...], list[Judgment]] = defaultdict(list)
    for judgment in run.judgments:
        if formatting.did_not_pass(judgment):
            verdict = formatting.verdict_word(judgment)
            unmet = (each.id for each in formatting.unmet_assertions(judgment) if verdict == "fail")
            alike[(judgment.agent_id, verdict, judgment.primary_failure_code, *unmet)].append(judgment)
    groups = sorted(alike.values(), key=len, reverse=True)
    for group in groups[:_MAX_CAUSES]:
        first = group[0]
        if first.primary_failure_code == REVIEW_PENDING:
            waiting = f" {pluralize(len(group), 'trial')} to review, invalid until then. See: counterfoil ui"
            yield Text.assemble(_plain(f"{first.agent_id}:", "bold"), (waiting + flags, "cyan"))
            continue
        summary = f" {pluralize(len(group), 'trial')} {formatting.format_failure(first)}"
        yield Text.assemble(
            _plain(f"{first.agent_id}:", "bold"),
            (summary, _STYLES[formatting.verdict_word(first)]),
            f". {formatting.format_attribution(first)}",
        )
        example = f"{formatting.case_name(run, first)}{' and others' if group[1:] else ''}: {first.reason}"
        yield Padding(_brief(example, "dim"), (0, 0, 0, 2), expand=False)
    if rest := sum(map(len, groups[_MAX_CAUSES:])):
        yield Text(f"{rest:,} more did not pass for other reasons. report_detail.txt explains each.")


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _brief(text: str, style: str = "") -> Text:
    return Text(truncate(printable(text), _MAX_CHARACTERS), style)


def _money(spent: stats.SpendingTotals) -> list[Text]:
    held = Text(format_amount(spent.held), "yellow" if spent.held else "")
    return [Text(format_amount(spent.charged)), held]


def _table(run: RunFolder) -> RenderableType:
    spec = run.manifest.spec
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, show_footer=True)
    table.add_column("Agent", "Total", overflow="fold")
    table.add_column("Case", overflow="fold")
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Score", justify="right", no_wrap=True)
    for heading, total in zip(("Charged", "Held"), _money(stats.spending(run.bundles)), strict=True):
        table.add_column(_plain(f"{heading} {spec.currency}"), total, justify="right", no_wrap=True)
    started = list(filter(stats.was_started, run.trials))
    for trial in started[:_MAX_ROWS]:
        judgment = trial.judgment
        verdict = formatting.verdict_word(judgment)
        table.add_row(
            _plain(judgment.agent_id),
            _plain(formatting.case_name(run, judgment)),
            Text(formatting.format_verdict(judgment), f"bold {_STYLES[verdict]}"),
            Text(formatting.format_score(judgment.score)),
            *_money(stats.spending([trial])),
        )
    more = len(started) - _MAX_ROWS
    rest = [Text(f"The total includes {more:,} more, which report.txt lists.", "dim")] if more > 0 else []
    return Group(table, *rest, Text(formatting.format_verdict_counts(stats.count_verdicts(run.trials))))


def _explanation(run: RunFolder, judgment: Judgment) -> RenderableType:
    verdict = formatting.verdict_word(judgment)
    heading = Text.assemble(
        _plain(formatting.trial_name(run, judgment), "bold"),
        (f" {formatting.format_failure(judgment)}", _STYLES[verdict]),
        f". {formatting.format_attribution(judgment)}",
    )
    assertions = Table.grid(padding=(0, 2))
    assertions.add_column(no_wrap=True)
    assertions.add_column(overflow="fold")
    already_shown: set[str] = set()
    for assertion in formatting.unmet_assertions(judgment):
        status = formatting.status_word(assertion)
        line = _plain(assertion.id)
        # One cause often leaves several assertions open. It is shown once.
        if assertion.observed and not (
            status in _UNDECIDED and any(assertion.observed in each for each in already_shown)
        ):
            already_shown |= {assertion.observed, with_expected(assertion)}
            line.append_text(_brief(f": {with_expected(assertion)}", "dim"))
        assertions.add_row(Text(status, "red" if status in ("FAIL", "PARTIAL") else "yellow"), line)
    is_shown = any(judgment.reason.endswith(" ".join(each.split())) for each in already_shown if each)
    reason = [_brief(judgment.reason)] if judgment.reason and not is_shown else []
    return Group(heading, Padding(Group(*reason, assertions), (0, 0, 0, 2), expand=False))
