"""The history for a terminal, a line at a time, with what it adds up to."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from counterfoil.cli import output
from counterfoil.cli.ledger_advice import explain
from counterfoil.identity import DIGEST_PATTERN, short
from counterfoil.money import format_amount, to_micros
from counterfoil.reports.ledger_rows import Row
from counterfoil.reports.safe_text import printable

_SIDES = ("held", "charged")
_TIME_WIDTH = 10


def _line(time: str, event: str, subject: str, held: str, charged: str) -> str:
    return printable(f"{time:<{_TIME_WIDTH}}{event:<14} {subject:<22} {held:>11} {charged:>11}").rstrip()


def _signed(amount: str) -> str:
    return "" if not Decimal(amount) else amount if amount.startswith("-") else f"+{amount}"


def _notes(row: Row) -> list[str]:
    if row["event"] in ("charged", "released") and row["detail"]:
        return [row["detail"].replace("_", " ")]
    if not row["decision_id"]:
        return [row["detail"]] if row["detail"] else []
    summary = row["decision"].removeprefix(f"{row['subject_id']}: ")
    notes = [summary, f"Decided by {row['decided_by']}" + (f": {row['reason']}" if row["reason"] else "")]
    return [*notes, f"Evidence {row['evidence']}"] if row["evidence"] else notes


def show_history(rows: Iterable[Row]) -> None:
    totals: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(_SIDES, 0))
    day = ""
    for row in rows:
        if not day:
            output.say(_line("UTC", "Event", "About", "Held", "Charged"), "bold")
        if day != row["at"][:10]:
            output.say(day := row["at"][:10], "bold")
        amounts = [_signed(row[side]) for side in _SIDES]
        output.say(_line(row["at"][11:19], row["event"], row["subject_id"] or "", *amounts))
        for note in _notes(row):
            explain(DIGEST_PATTERN.sub(lambda digest: short(digest[0]), note), "dim", indent=_TIME_WIDTH + 2)
        if any(amounts):
            for side in _SIDES:
                totals[row["currency"]][side] += to_micros(Decimal(row[side]))
    for currency, total in totals.items():
        output.say(_line("", "in all", currency, *map(format_amount, total.values())), "bold")
    if not day:
        output.say("Nothing has happened yet.")
