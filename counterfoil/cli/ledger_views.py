"""The ledger's records for a terminal, and as JSON."""

import re
from collections.abc import Sequence

from rich.text import Text

from counterfoil.cli import ledger_freezes, ledger_history, output
from counterfoil.cli.ledger_advice import Advice, suggest
from counterfoil.cli.options import Target
from counterfoil.identity import short
from counterfoil.reports.ledger_rows import Row
from counterfoil.reports.safe_text import printable, truncate
from counterfoil.reports.submissions import submission_json
from counterfoil.v1.ledger_pb2 import GetSubmissionResponse

_STYLES = {"SUCCEEDED": "green", "FAILED": "red", "UNKNOWN": "bold yellow"}


def _what(row: Row) -> str:
    """A guard job's item is only a made-up id, so its model says more."""
    if re.fullmatch(r"[a-z]+-[0-9a-f]{16}", row["item_id"] or "") and row["model"]:
        return truncate(row["model"], 26)
    return "/".join(filter(None, (row["case_id"], row["item_id"])))


def _state(row: Row) -> Text:
    """A purchase can succeed at its provider, and its output still not be here."""
    if row["lost_outputs"]:
        return Text(f"{row['state']}, output lost", "yellow")
    if row["state"] == "SUCCEEDED" and not row["settled"]:
        return Text("SUCCEEDED, downloading", "yellow")
    return Text(row["state"], _STYLES.get(row["state"], ""))


def show_submissions(rows: Sequence[Row], target: Target) -> None:
    if not rows:
        output.say("Nothing has been sent.")
        return
    cells = (
        (
            row["id"],
            row["agent_id"],
            _what(row),
            _state(row),
            row["charge"],
            row["held"],
        )
        for row in rows
    )
    output.console().print(output.table(["Submission", "Agent", "Item", "State", ">Charged", ">Held"], cells))
    if unknown := sum(row["state"] == "UNKNOWN" and not row["resolution"] for row in rows):
        output.say()
        suggest(f"Look up the {unknown:,} UNKNOWN with", Advice(target).command("reconcile"))


def _answered_by(row: Row) -> str:
    model, upstream = row["resolved_model"] or row["model"], row["resolved_upstream"]
    asked = f" (asked for {row['model']})" if model != row["model"] else ""
    return f"{model} at {upstream or row['provider']}{asked}"


def show_model_calls(rows: Sequence[Row]) -> None:
    if not rows:
        output.say("No model has been called.")
        return
    cells = (
        (
            row["agent_id"],
            _answered_by(row) + (", cut short" if row["cut_short"] else ""),
            *(None if row[name] is None else f"{row[name]:,}" for name in ("input_tokens", "output_tokens")),
            row["charge"],
            row["held"],
        )
        for row in rows
    )
    headings = ["Agent", "Model", ">Tokens in", ">Out", ">Charged", ">Held"]
    output.console().print(output.table(headings, cells))
    if unconfirmed := [f"  {row['id']}  {row['held']}" for row in rows if row["charge"] is None]:
        output.say("\nWith no usage yet. If none comes: counterfoil ledger resolve ID --charged AMOUNT")
        output.say("\n".join(unconfirmed))


def show_refusals(rows: Sequence[Row]) -> None:
    for row in rows:
        output.say(
            printable(f"{row['created_at'][:19]}Z  {row['agent_id']}  {_what(row)}  {row['reason']}"), "bold"
        )
        output.say("\n".join(f"  {line}" for line in row["message"].splitlines()))
    if not rows:
        output.say("Nothing has been refused.")


def detail_json(found: GetSubmissionResponse, history: Sequence[Row]) -> Row:
    submission = found.submission
    return submission_json(submission) | {
        "trace_id": submission.traceparent.split("-")[1] if submission.traceparent else None,
        "history": history,
        "freezes": [ledger_freezes.freeze_json(freeze) for freeze in found.freezes],
    }


def show_detail(found: GetSubmissionResponse, history: Sequence[Row], target: Target) -> None:
    row = detail_json(found, history)
    charge = (
        f"{row['charge']} {row['currency']} ({row['charge_basis'].replace('_', ' ')})"
        if row["charge"]
        else None
    )
    facts = {
        "Run": row["run_id"],
        "Agent": row["agent_id"],
        "Item": found.submission.permit_id and f"{_what(row)}, attempt {row['attempt_id']}",
        "Cohort": row["cohort_id"],
        "Mode": row["execution_mode"] and f"{row['execution_mode']}, profile {row['evaluation_profile']}",
        "Sent by": row["submitted_by"] != row["agent_id"] and row["submitted_by"],
        "Plan": row["plan_sha256"] and f"{short(row['plan_sha256'])}, by {row['planned_by']}",
        "Filled in": "; ".join(row["filled_in"]),
        "Assistance": "; ".join(row["assistance"]),
        "Channel": f"{row['provider']}/{row['kind']}",
        "Model": row["model"],
        "Asked for": ", ".join(f"{name} {value}" for name, value in row["params"].items()),
        "Task": row["task_id"],
        "Charge": charge or "not confirmed",
        "Held": f"{row['held']} {row['currency']}",
        "Outputs": " ".join(map(short, row["artifacts"])),
        "Lost": "; ".join(row["lost_outputs"]),
        "Detail": row["detail"],
        "Resolution": row["resolution"] and row["resolution"].replace("_", " "),
        "Waiting for": row["waiting_for"],
        "Trace": row["trace_id"],
    }
    state = _state(row)
    output.say(f"{row['id']} is {state.plain}", str(state.style or "bold"))
    for name, value in facts.items():
        if value:
            output.say(f"  {name:<12}{printable(value)}")
    output.say()
    ledger_history.show_history(history)
    ledger_freezes.show_open(found.freezes, target)
    if (
        row["state"] == "UNKNOWN"
        and not row["resolution"]
        and all(each["closed_at"] for each in row["freezes"])
    ):
        output.say()
        suggest("Look it up with", Advice(target).command("reconcile", row["id"]))
