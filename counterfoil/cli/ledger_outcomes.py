"""What a decision changed: the state, the money and the channel."""

from collections.abc import Sequence
from typing import Any

from counterfoil.api.ledger import resolve
from counterfoil.cli import ledger_freezes, output
from counterfoil.cli.ledger_advice import Advice, explain, suggest
from counterfoil.cli.options import Target
from counterfoil.money import format_money
from counterfoil.reports.ledger_rows import model_call_json
from counterfoil.reports.submissions import submission_json
from counterfoil.rpc.connection import Connection
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import Freeze, ModelCall, Submission, SubmissionState


def see_through(connection: Connection, submission: Submission, seconds: int) -> Submission:
    if submission.settled:
        return submission
    explain(f"Watching task {submission.task_id} to its end...", "dim", errors=True)
    return resolve.awaited(connection, submission, seconds, settled=True)


def _decided(decision: Decision) -> dict[str, str]:
    return {
        "decision_id": decision.id,
        "decided_by": decision.decided_by,
        "evidence": decision.evidence_digest,
    }


def show_call(call: ModelCall, decision: Decision, as_json: bool) -> None:
    if as_json:
        output.print_json(model_call_json(call) | _decided(decision))
    else:
        charge = format_money(call.charge_micros, call.currency)
        explain(f"{call.id} is charged {charge}, and holds no money.", "bold")
        if call.held_tokens:
            explain(f"Its {call.held_tokens:,} tokens stay held, since its usage is not known.", indent=2)


def change_json(
    before: Submission, after: Submission, freezes: Sequence[Freeze], decision: Decision
) -> dict[str, Any]:
    was = submission_json(before)
    return submission_json(after) | {
        "before": {name: was[name] for name in ("state", "held", "charge")},
        **_decided(decision),
        "frozen": bool(freezes),
        "freezes": [ledger_freezes.freeze_json(each) for each in freezes],
    }


def _money(before: Submission, after: Submission) -> str:
    held, currency = before.held_micros, after.request.currency
    if not after.HasField("charge_micros"):
        return f"{format_money(after.held_micros, currency)} stays held, since no charge is confirmed."
    if before.charge_micros:
        charge, earlier = (format_money(each.charge_micros, currency) for each in (after, before))
        return f"{charge} is charged, in place of {earlier}. The history keeps both."
    if not after.charge_micros:
        return f"Nothing is charged, and the hold of {format_money(held, currency)} is released."
    charge = format_money(after.charge_micros, currency)
    return f"{charge} is charged, in place of the hold of {format_money(held, currency)}."


def show_write_off(submission: Submission, freezes: Sequence[Freeze], target: Target) -> None:
    held = format_money(submission.held_micros, submission.request.currency)
    explain(f"{submission.id} is written off, so the same request may be bought again.", "bold")
    explain(f"It stays UNKNOWN, and its hold of {held} still counts against the budget.", indent=2)
    ledger_freezes.show_open(freezes, target)


def show_change(before: Submission, after: Submission, freezes: Sequence[Freeze], advice: Advice) -> None:
    was, now = (name_of(SubmissionState, each.state) for each in (before, after))
    explain(
        f"{after.id} is still {now}." if was == now else f"{after.id} was {was}, and is now {now}.", "bold"
    )
    if after.detail:
        explain(after.detail, indent=2)
    explain(_money(before, after), indent=2)
    if not freezes:
        explain(f"{after.request.provider}/{after.request.kind} is not frozen.", indent=2)
    for each in after.outputs:
        if each.lost:
            explain(f"An output is lost: {each.lost}.", "yellow", indent=2)
    if stored := sum(bool(each.digest) for each in after.outputs):
        command = advice.command("show", after.id, "--save", ".")
        suggest(f"{output.pluralize(stored, 'output')} stored. Save with", command, indent=2)
    if not after.settled:
        command = advice.command("reconcile", after.id, keyed=True)
        suggest("Its task has not been seen to end. Wait for it with", command, indent=2)
    ledger_freezes.show_open(freezes, advice.target)
