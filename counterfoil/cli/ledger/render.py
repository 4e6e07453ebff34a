"""The ledger's rows for a terminal, with commands that work as they are printed."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from rich.text import Text

from counterfoil.api.resolve import UnfreezeResult
from counterfoil.cli.client import advise
from counterfoil.cli.listings import of_project, with_projects
from counterfoil.command_hints import with_missing_flags
from counterfoil.identity import DIGEST_PATTERN, short
from counterfoil.money import format_amount, to_micros
from counterfoil.reports.ledger_rows import BalanceRow, FreezeRow, Row, format_reuse_source, is_model_call
from counterfoil.reports.safe_text import pluralize, printable, truncate
from counterfoil.tenancy import DEFAULT_NAME, parse_project, qualified
from counterfoil.terminal import format_utc, paragraph, print_table, say, suggest
from counterfoil.v1.budgets import evaluation_name_in

_STYLES = {"SUCCEEDED": "green", "ANSWERED": "green", "FAILED": "red", "UNKNOWN": "bold yellow"}
_SIDES = ("held", "charged")
_TIME_WIDTH = 10
_SHOWN_CANDIDATES = 5
_SHOWN_DIFFERENCES = 3


@dataclass(frozen=True)
class Advice:
    """Writes commands that find the same records and keys as this one."""

    flags: str
    env_file: Path | None = None

    def command(self, *words: str, with_keys: bool = False) -> str:
        keys = ("--env-file", str(self.env_file)) if with_keys and self.env_file else ()
        return shlex.join(("counterfoil", "ledger", *words, *keys)) + self.flags

    def resolve_as(self, finding: Row, task_id: str) -> str | None:
        if not (finding["has_task"] and finding["in_doubt"]):
            return None
        return self.command("resolve", finding["id"], "--task", task_id, with_keys=True)


def _subject(balance: BalanceRow) -> str:
    subject, run_id = balance["subject"], balance["run_id"]
    if not subject.startswith("run:"):
        return subject.replace(":", " ", 1)
    return (
        f"run {run_id} ({evaluation_name_in(subject)})"
        if run_id
        else f"an unstarted run ({evaluation_name_in(subject)})"
    )


def show_balance(balance: BalanceRow) -> None:
    total = (balance["cap"], balance["charged"], balance["held"], balance["available"])
    rows: list[tuple[object, ...]]
    if balance["subject"].startswith("run:"):
        # An evaluation's agents have no shares, so only the whole has a cap and something left.
        rows = [(each["agent_id"], None, each["charged"], each["held"], None) for each in balance["agents"]]
    else:
        rows = [
            (each["agent_id"], each["cap"], each["charged"], each["held"], each["available"])
            for each in balance["agents"]
        ]
    if len(rows) > 1 or any(row[1:] != total for row in rows) or balance["subject"].startswith("run:"):
        rows.append(("all together", *total))
    title = f"{_subject(balance)}{of_project(balance)} ({balance['currency']})"
    print_table([title, ">Cap", ">Charged", ">Held", ">Available"], rows)
    if balance["per_call"] is not None:
        say(f"One request may cost at most {balance['per_call']} {balance['currency']}.")


def _item_label(row: Row) -> str:
    """A model call has no item and a guard job's is only a made-up id, so the model says more."""
    is_made_up = re.fullmatch(r"[a-z]+-[0-9a-f]{16}", row["item_id"] or "")
    if (is_made_up or is_model_call(row["id"])) and row["model"]:
        return truncate(row["model"], 26)
    return "/".join(filter(None, (row["case_id"], row["item_id"])))


def _state(row: Row) -> Text:
    """A purchase can succeed at its provider, and its output still not be here."""
    if row["lost_outputs"]:
        return Text(f"{row['state']}, output lost", "yellow")
    if row["state"] == "SUCCEEDED" and not row["settled"]:
        return Text("SUCCEEDED, downloading", "yellow")
    return Text(row["state"], _STYLES.get(row["state"], ""))


def show_spending(rows: Sequence[Row], advice: Advice) -> None:
    if not rows:
        say("Nothing has been sent.")
        return
    cells = (
        (
            row["id"],
            row["agent_id"],
            _item_label(row),
            _state(row),
            "reused" if row["reused_from"] else row["charge"],
            row["held"],
        )
        for row in rows
    )
    print_table(*with_projects(["Id", "Agent", "Item", "State", ">Charged", ">Held"], cells, rows))
    if unknown := sum(row["state"] == "UNKNOWN" and not row["resolution"] for row in rows):
        say()
        suggest(f"Look up the {unknown:,} UNKNOWN with", advice.command("reconcile"))


def _answered_by(row: Row) -> str:
    model, upstream = row["resolved_model"] or row["model"], row["resolved_upstream"]
    asked = f" (asked for {row['model']})" if model != row["model"] else ""
    return f"{model} at {upstream or row['provider']}{asked}"


def show_model_calls(rows: Sequence[Row]) -> None:
    if not rows:
        say("No model has been called.")
        return
    cells = (
        (
            row["agent_id"],
            _answered_by(row) + (", cut short" if row["cut_short"] else ""),
            *(None if row[name] is None else f"{row[name]:,}" for name in ("input_tokens", "output_tokens")),
            "reused" if row["reused_from"] else row["charge"],
            row["held"],
        )
        for row in rows
    )
    headings = ["Agent", "Model", ">Tokens in", ">Out", ">Charged", ">Held"]
    print_table(*with_projects(headings, cells, rows))
    if unconfirmed := [f"  {row['id']}  {row['held']}" for row in rows if row["charge"] is None]:
        advise("\nWith no usage yet. If none comes: counterfoil ledger resolve ID --charged AMOUNT")
        say("\n".join(unconfirmed))


def show_refusals(rows: Sequence[Row]) -> None:
    for row in rows:
        say(
            printable(f"{row['created_at'][:19]}Z  {row['agent_id']}  {_item_label(row)}  {row['reason']}"),
            "bold",
        )
        advise("\n".join(f"  {line}" for line in row["message"].splitlines()))
    if not rows:
        say("Nothing has been refused.")


def show_detail(row: Row, advice: Advice) -> None:
    charge = "not confirmed"
    if row["charge"] is not None:
        source = row["reused_from"]
        basis = format_reuse_source(source) if source else row["charge_basis"].replace("_", " ")
        charge = f"{row['charge']} {row['currency']} ({basis})"
    facts = {
        "Project": row["project"] != DEFAULT_NAME and row["project"],
        "Run": row["run_id"],
        "Agent": row["agent_id"],
        "Item": row["permit_id"] and f"{_item_label(row)}, attempt {row['attempt_id']}",
        "Cohort": row["cohort_id"],
        "Mode": row["execution_mode"] and f"{row['execution_mode']}, profile {row['evaluation_profile']}",
        "Sent by": row["submitted_by"] != row["agent_id"] and row["submitted_by"],
        "Plan": row["plan_sha256"] and f"{short(row['plan_sha256'])}, by {row['planned_by']}",
        "Filled in": "; ".join(row["filled_in"]),
        "Assistance": "; ".join(row["assistance"]),
        "Channel": f"{row['provider']}/{row['kind']}",
        "Model": row["model"],
        "Prompt": row["prompt"],
        "Asked for": ", ".join(f"{name} {value}" for name, value in row["params"].items()),
        "Task": row["task_id"],
        "Charge": charge,
        "Held": f"{row['held']} {row['currency']}",
        "Outputs": " ".join(map(short, row["artifacts"])),
        "Lost": "; ".join(row["lost_outputs"]),
        "Detail": row["detail"],
        "Resolution": row["resolution"] and row["resolution"].replace("_", " "),
        "Waiting for": row["waiting_for"],
        "Trace": row["trace_id"],
    }
    state = _state(row)
    say(f"{row['id']} is {state.plain}", str(state.style or "bold"))
    for name, value in facts.items():
        if value:
            say(f"  {name:<12}{printable(value)}")
    say()
    show_history(row["history"])
    show_open_freezes(row["freezes"], advice)
    if (
        row["state"] == "UNKNOWN"
        and not row["resolution"]
        and all(each["closed_at"] for each in row["freezes"])
    ):
        say()
        suggest("Look it up with", advice.command("reconcile", row["id"]))


def _history_line(time: str, event: str, subject: str, held: str, charged: str) -> str:
    return printable(f"{time:<{_TIME_WIDTH}}{event:<14} {subject:<22} {held:>11} {charged:>11}").rstrip()


def _signed(amount: Decimal) -> str:
    return f"{amount:+}" if amount else ""


def _history_notes(row: Row) -> list[str]:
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
            say(_history_line("UTC", "Event", "About", "Held", "Charged"), "bold")
        if day != row["at"][:10]:
            say(day := row["at"][:10], "bold")
        amounts = [_signed(row[side]) for side in _SIDES]
        say(_history_line(row["at"][11:19], row["event"], row["subject_id"] or "", *amounts))
        for note in _history_notes(row):
            paragraph(
                DIGEST_PATTERN.sub(lambda digest: short(digest[0]), note), "dim", indent=_TIME_WIDTH + 2
            )
        if any(amounts):
            for side in _SIDES:
                totals[row["currency"]][side] += to_micros(row[side])
    for currency, total in totals.items():
        say(_history_line("", "in all", currency, *map(format_amount, total.values())), "bold")
    if not day:
        say("Nothing has happened yet.")


def _channel(freeze: FreezeRow) -> str:
    return "Spending" if freeze["cause"] == "restore" else f"{freeze['provider']}/{freeze['kind']}"


def _frozen_for(freeze: FreezeRow) -> str:
    if freeze["cause"] == "restore":
        return "all that the restore may concern"
    if freeze["scope"] == qualified("guard", parse_project(freeze["project"])):
        return f"guard jobs{of_project(freeze)}"
    if freeze["run_id"]:
        return f"run {freeze['run_id']}, and no other"
    agent = f'agent "{freeze["agent_id"]}"{of_project(freeze)}'
    return f"{agent} in an earlier cohort, not in new runs" if freeze["left_behind"] else agent


def _cause(freeze: FreezeRow) -> str:
    if freeze["cause"] == "restore":
        return f"{freeze['detail'][:1].upper()}{freeze['detail'][1:]}."
    return f"At {freeze['submission_id'] or 'a cross-check'}, {freeze['detail']}."


def show_open_freezes(freezes: Sequence[FreezeRow], advice: Advice) -> None:
    for each in (each for each in freezes if not each["closed_at"]):
        say()
        paragraph(f"{_channel(each)} is frozen for {_frozen_for(each)}.", "yellow")
        paragraph(_cause(each), indent=2)
        subject = each["submission_id"] or each["id"]
        if each["cause"] == "unknown_outcome":
            suggest(
                "Only evidence ends an UNKNOWN. Look it up with",
                advice.command("reconcile", subject),
                indent=2,
            )
        elif each["cause"] == "restore" and each["project"] != DEFAULT_NAME:
            command = f"counterfoil ledger unfreeze {subject} --project {DEFAULT_NAME}"
            suggest("An operator must review that, with", with_missing_flags(command, advice.flags), indent=2)
        else:
            suggest("When you have reviewed that, go on with", advice.command("unfreeze", subject), indent=2)


def show_unfreeze(done: UnfreezeResult, advice: Advice, *, narrowed: bool) -> None:
    frozen = {(each["scope"], each["provider"], each["kind"]) for each in done["still_open"]}
    for each in done["closed"]:
        channel = _channel(each)
        if (each["scope"], each["provider"], each["kind"]) in frozen:
            paragraph(f"{channel} has one cause fewer for {_frozen_for(each)}.")
        else:
            paragraph(f"{channel} is open again for {_frozen_for(each)}.", "green")
        paragraph(f"Reviewed: {_cause(each)}", indent=2)
    if not done["closed"]:
        nothing = "No freeze matches that." if narrowed else "No channel is frozen."
        paragraph("Nothing was unfrozen." if done["still_open"] else nothing)
    show_open_freezes(done["still_open"], advice)
    shown = {each["submission_id"] for each in done["still_open"]}
    if unknown := [each for each in done["unknown"] if each not in shown]:
        say()
        is_one = len(unknown) == 1
        which = f"{unknown[0]} is" if is_one else f"{len(unknown)} submissions are"
        suggest(
            f"{which} still UNKNOWN, which unfreezing never ends, so an identical request is still refused. "
            "Look for evidence with",
            advice.command("reconcile", unknown[0]) if is_one else advice.command("reconcile"),
        )


def show_resolved_call(call: Row) -> None:
    paragraph(f"{call['id']} is charged {call['charge']} {call['currency']}, and holds no money.", "bold")
    if call["held_tokens"]:
        paragraph(f"Its {call['held_tokens']:,} tokens stay held, since its usage is not known.", indent=2)


def _money_change(change: Row) -> str:
    before, charge, currency = change["before"], change["charge"], change["currency"]
    if charge is None:
        return f"{change['held']} {currency} stays held, since no charge is confirmed."
    if before["charge"]:
        earlier = f"{before['charge']} {currency}"
        return f"{charge} {currency} is charged, in place of {earlier}. The history keeps both."
    if not charge:
        return f"Nothing is charged, and the hold of {before['held']} {currency} is released."
    return f"{charge} {currency} is charged, in place of the hold of {before['held']} {currency}."


def show_write_off(change: Row, advice: Advice) -> None:
    held = f"{change['held']} {change['currency']}"
    paragraph(f"{change['id']} is written off, so the same request may be bought again.", "bold")
    paragraph(f"It stays UNKNOWN, and its hold of {held} still counts against the budget.", indent=2)
    show_open_freezes(change["freezes"], advice)


def _suggest_saving(submission_id: str, stored: int, advice: Advice) -> None:
    if stored:
        command = advice.command("show", submission_id, "--save", ".")
        suggest(f"{pluralize(stored, 'output')} stored. Save with", command, indent=2)


def show_change(change: Row, advice: Advice) -> None:
    own, was, now = change["id"], change["before"]["state"], change["state"]
    paragraph(f"{own} is still {now}." if was == now else f"{own} was {was}, and is now {now}.", "bold")
    if change["detail"]:
        paragraph(change["detail"], indent=2)
    paragraph(_money_change(change), indent=2)
    if not change["frozen"]:
        paragraph(f"{change['provider']}/{change['kind']} is not frozen.", indent=2)
    for why in change["lost_outputs"]:
        paragraph(f"An output is lost: {why}.", "yellow", indent=2)
    _suggest_saving(own, len(change["artifacts"]), advice)
    if not change["settled"]:
        command = advice.command("reconcile", own, with_keys=True)
        suggest("Its task has not been seen to end. Wait for it with", command, indent=2)
    show_open_freezes(change["freezes"], advice)


def show_fetch(row: Row, advice: Advice) -> None:
    paragraph(f"{row['id']} is {row['state']}.", "bold")
    if row["failure"]:
        paragraph(f"Not all of it is stored: {row['failure'].rstrip('.')}.", "yellow", indent=2)
    _suggest_saving(row["id"], row["stored"], advice)


def _time_apart(finding: Row, candidate: Row) -> str:
    if not candidate["created_at"]:
        return ""
    listed, sent = (
        int(datetime.fromisoformat(each["created_at"]).timestamp()) for each in (candidate, finding)
    )
    if listed == sent:
        return "the same second"
    return f"{abs(listed - sent)} s {'later' if listed > sent else 'earlier'}"


def _show_candidate(finding: Row, candidate: Row, advice: Advice) -> None:
    task, differences = f"Task {candidate['task_id']}", candidate["differed"]
    about = ", ".join(filter(None, (_time_apart(finding, candidate), candidate["status"])))
    say()
    paragraph(f"{task} ({about})" if about else task, "bold", indent=2)
    for label, names in (("Matched", candidate["matched"]), ("Not shown", candidate["not_shown"])):
        if names:
            paragraph(f"{label}: {', '.join(names)}", indent=4)
    for each in differences[:_SHOWN_DIFFERENCES]:
        sent, listed = (
            f'"{truncate(text, 60)}"' if text else "none" for text in (each["sent"], each["listed"])
        )
        paragraph(f"Differed: {each['field']} is {listed}; you sent {sent}", "yellow", indent=4)
    if others := [each["field"] for each in differences[_SHOWN_DIFFERENCES:]]:
        paragraph(f"Also differed: {', '.join(others)}", "yellow", indent=4)
    if not differences and (command := advice.resolve_as(finding, candidate["task_id"])):
        suggest("If it is yours", command, indent=4)


def _show_next_steps(finding: Row, advice: Advice) -> None:
    own = finding["id"]
    offered = finding["has_task"] and any(not each["differed"] for each in finding["candidates"])
    say()
    paragraph(
        f"{'If not' if offered else 'Next'}, look at the provider's bill for that time. Save it as FILE."
    )
    charged = advice.command("resolve", own, "--charged", "AMOUNT", "--evidence", "FILE")
    suggest("If it was billed, and its output is lost", charged, indent=2)
    suggest(
        "If it was not billed", advice.command("resolve", own, "--not-bought", "--evidence", "FILE"), indent=2
    )
    if finding["may_write_off"]:
        suggest("To risk paying for it twice", advice.command("write-off", own), indent=2)
    if finding["has_task"] and not (offered or finding["went_to_started_program"]):
        suggest("If you find its task", advice.resolve_as(finding, "TASK_ID") or "", indent=2)


def show_finding(finding: Row, advice: Advice) -> None:
    before, candidates = finding["before"], finding["candidates"]
    held = f", with {before['held']} {finding['currency']} held" if before["held"] else ""
    paragraph(f"{finding['id']} is {before['state']}{held}.", "bold")
    paragraph(f"{finding['provider']}/{finding['kind']}, {finding['model'] or ''}", indent=2)
    if before["state"] != "NOT_SENT":
        paragraph(f"Sent at {format_utc(finding['created_at'])}", indent=2)
    say()
    paragraph(finding["explanation"])
    if not finding["in_doubt"] or finding["result"] == "still_sending":
        return
    # Beside a task that fits, those that differ are only noise.
    shown = [each for each in candidates if not each["differed"]] or candidates[:_SHOWN_CANDIDATES]
    for candidate in shown:
        _show_candidate(finding, candidate, advice)
    if hidden := len(candidates) + finding["more_candidates"] - len(shown):
        say()
        paragraph(f"Left out: {pluralize(hidden, 'less likely task')}. --json lists up to 20.", indent=2)
    _show_next_steps(finding, advice)
