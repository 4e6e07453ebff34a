"""report.md: a comment for a pull request. However large the run, it fits in one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from counterfoil.reports import facts, leader, tables, totals, wording
from counterfoil.reports.contrasts import gate_lines
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.markdown_text import cell, inline
from counterfoil.reports.notes import notes
from counterfoil.reports.plain import assertion_facts
from counterfoil.reports.text import shortened
from counterfoil.v1.judge_pb2 import VERDICT_PASS, Judgment

# GitHub takes 65,536 characters. The rest is room for a job's own words.
MOST_BYTES = 60_000
_MOST_CHARACTERS = 300
_MOST_ASSERTIONS = 5
_MOST_ROWS = 50
_LEFT_OUT = "\nAnd {:,} more. report_detail.txt has them all.\n"


@dataclass(frozen=True)
class _Block:
    """Its entries may be cut short. What stands around them is kept."""

    opening: str
    entries: list[str]
    closing: str = ""
    most: int = _MOST_ROWS

    def within(self, room: float) -> str:
        if not self.entries:
            return ""
        room -= _size(self.opening + self.closing + _LEFT_OUT.format(len(self.entries)) + "\n")
        kept = sum(size <= room for size in accumulate(map(_size, self.entries[: self.most])))
        left_out = _LEFT_OUT.format(len(self.entries) - kept) if kept < len(self.entries) else ""
        return self.opening + "".join(self.entries[:kept]) + left_out + self.closing + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _words(text: str, most: int = _MOST_CHARACTERS) -> str:
    return inline(shortened(text, most))


def markdown_report(run: RunFolder) -> str:
    head = _head(run)
    about = tables.Table("This run", ("", ""), list((facts.conditions(run) | facts.outcome(run)).items()))
    cautions = notes(run)
    troubled = [judgment for judgment in run.judgments if judgment.verdict != VERDICT_PASS]
    blocks = [
        _Block("", [f"> - {_words(note, 600)}\n" for note in cautions], most=len(cautions)),
        _table(tables.participants_table(run), "", ""),
        _Block(
            "### Gate\n\n",
            [f"- {_words(line, 600)}\n" for line in (gate_lines(run.gate) if run.gate else [])],
        ),
        _Block("### Not passed\n\n", [_trouble(run, judgment) for judgment in troubled], most=20),
        *(_folded(table) for table in [*tables.disclosures(run), about]),
    ]
    return head + "".join(_fitted(blocks, MOST_BYTES - _size(head))).rstrip() + "\n"


def _fitted(blocks: list[_Block], room: int) -> list[str]:
    """The small ones first, so that the large ones share evenly what those leave."""
    texts = [block.within(room) for block in blocks]
    for done, index in enumerate(sorted(range(len(blocks)), key=lambda index: _size(texts[index]))):
        texts[index] = blocks[index].within(room / (len(blocks) - done))
        room -= _size(texts[index])
    return texts


def _head(run: RunFolder) -> str:
    spec, tally = run.manifest.spec, totals.tally(run.trials)
    cost = wording.spell_cost(totals.spending(run.bundles), spec.currency)
    gate = f"Gate: {run.gate.outcome}. " if run.gate else ""
    conditions = ", ".join(facts.terms(spec))
    lead = f"{_words(lead)}\n\n" if (lead := leader.spell_lead(run)) else ""
    return (
        f"## Counterfoil: {_words(f'{spec.suite_id}, version {spec.suite_version}')}\n\n"
        f"**{_words(f'{gate}{wording.spell_tally(tally)}.')}** {_words(cost)}.\n\n{lead}"
        f"{_words(f'Run {run.manifest.run_id}: {conditions}.')}\n\n"
    )


def _row(cells: tuple[str, ...] | list[str]) -> str:
    return "| " + " | ".join(cell(shortened(each, _MOST_CHARACTERS)) for each in cells) + " |\n"


def _table(table: tables.Table, before: str, after: str) -> _Block:
    rule = "|" + "|".join("--:" if numeric else ":--" for numeric in table.numeric) + "|\n"
    return _Block(before + _row(table.names) + rule, [_row(row) for row in table.rows], after)


def _folded(table: tables.Table) -> _Block:
    lead = f"{_words(table.lead, 150)}\n\n" if table.lead else ""
    return _table(table, f"<details><summary>{table.title}</summary>\n\n{lead}", "\n</details>\n")


def _trouble(run: RunFolder, judgment: Judgment) -> str:
    name, why = _words(wording.trial_name(run, judgment)), f"{wording.blame(judgment)} {judgment.reason}"
    return f"- {name} **{wording.spell_trouble(judgment)}**. {_words(why)}\n" + "".join(_unmet(judgment))


def _unmet(judgment: Judgment) -> Iterator[str]:
    unmet = wording.not_passed(judgment)
    for assertion in unmet[:_MOST_ASSERTIONS]:
        told = "; ".join(
            f"*{name}* {_words(value, 160)}" for name, value in assertion_facts(assertion).items()
        )
        yield f"  - **{wording.status_word(assertion)}** {_words(assertion.id)}: {told}\n"
    if more := unmet[_MOST_ASSERTIONS:]:
        yield f"  - And {len(more):,} more.\n"
