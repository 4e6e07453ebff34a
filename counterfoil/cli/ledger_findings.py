"""What `ledger reconcile` found, and what a person can do about it."""

from typing import Any

from counterfoil import clock
from counterfoil.api.ledger.finding_words import explanation, fields_of
from counterfoil.api.ledger.lookups import went_to_started_program
from counterfoil.api.ledger.reconcile import Finding, Result
from counterfoil.cli import output
from counterfoil.cli.ledger_advice import Advice, explain, suggest
from counterfoil.money import format_money
from counterfoil.reports.safe_text import truncate
from counterfoil.reports.submissions import submission_json
from counterfoil.v1 import lookup_pb2 as pb
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_NOT_SENT, SubmissionState

_SHOWN_CANDIDATES = 5
_SHOWN_DIFFERENCES = 3


def _names(candidate: pb.TaskCandidate, agreement: pb.Agreement.ValueType) -> list[str]:
    return [each.name for each in fields_of(candidate, agreement)]


def _resolve_as(finding: Finding, task_id: str, advice: Advice) -> str | None:
    if not (finding.has_task and finding.in_doubt):
        return None
    return advice.command("resolve", finding.submission.id, "--task", task_id, keyed=True)


def finding_json(finding: Finding, advice: Advice) -> dict[str, Any]:
    search = finding.search
    candidates = [
        {
            "task_id": each.task_id,
            "created_at": each.created_at.ToJsonString() if each.HasField("created_at") else None,
            "status": each.status or None,
            "matched": _names(each, pb.AGREEMENT_SAME),
            "differed": [
                {"field": field.name, "sent": field.sent or None, "listed": field.listed or None}
                for field in fields_of(each, pb.AGREEMENT_DIFFERENT)
            ],
            "not_shown": _names(each, pb.AGREEMENT_NOT_SHOWN),
            "command": _resolve_as(finding, each.task_id, advice),
        }
        for each in search.candidates
    ]
    return submission_json(finding.submission) | {
        "result": finding.result,
        "explanation": explanation(finding),
        "pages": search.pages,
        "tasks_listed": search.tasks_listed,
        "tasks_known": search.tasks_known,
        "cut_short": search.cut_short or None,
        "failure": search.failure or None,
        "evidence": search.proof_digest or None,
        "candidates": candidates,
        "more_candidates": search.more_candidates,
    }


def _when(finding: Finding, candidate: pb.TaskCandidate) -> str:
    if not candidate.HasField("created_at"):
        return ""
    apart = candidate.created_at.seconds - finding.submission.created_at.seconds
    return f"{abs(apart)} s {'later' if apart > 0 else 'earlier'}" if apart else "the same second"


def _show_candidate(finding: Finding, candidate: pb.TaskCandidate, advice: Advice) -> None:
    differences = fields_of(candidate, pb.AGREEMENT_DIFFERENT)
    about = ", ".join(filter(None, (_when(finding, candidate), candidate.status)))
    output.say()
    explain(f"Task {candidate.task_id} ({about})" if about else f"Task {candidate.task_id}", "bold", indent=2)
    for label, agreement in (("Matched", pb.AGREEMENT_SAME), ("Not shown", pb.AGREEMENT_NOT_SHOWN)):
        if names := _names(candidate, agreement):
            explain(f"{label}: {', '.join(names)}", indent=4)
    for each in differences[:_SHOWN_DIFFERENCES]:
        sent, listed = (f'"{truncate(text, 60)}"' if text else "none" for text in (each.sent, each.listed))
        explain(f"Differed: {each.name} is {listed}; you sent {sent}", "yellow", indent=4)
    if others := [each.name for each in differences[_SHOWN_DIFFERENCES:]]:
        explain(f"Also differed: {', '.join(others)}", "yellow", indent=4)
    if not differences and (command := _resolve_as(finding, candidate.task_id, advice)):
        suggest("If it is yours", command, indent=4)


def _show_ways_out(finding: Finding, advice: Advice) -> None:
    own, search = finding.submission.id, finding.search
    offered = finding.has_task and any(not fields_of(c, pb.AGREEMENT_DIFFERENT) for c in search.candidates)
    output.say()
    explain(f"{'If not' if offered else 'Next'}, look at the provider's bill for that time. Save it as FILE.")
    charged = advice.command("resolve", own, "--charged", "AMOUNT", "--evidence", "FILE")
    suggest("If it was billed, and its output is lost", charged, indent=2)
    suggest(
        "If it was not billed", advice.command("resolve", own, "--not-bought", "--evidence", "FILE"), indent=2
    )
    if finding.submission.open_trial or not finding.submission.permit_id:
        suggest("To risk paying for it twice", advice.command("write-off", own), indent=2)
    if finding.has_task and not (offered or went_to_started_program(finding.submission)):
        suggest("If you find its task", _resolve_as(finding, "TASK_ID", advice) or "", indent=2)


def show_finding(finding: Finding, advice: Advice, *, first: bool) -> None:
    before, search = finding.before, finding.search
    request = before.request
    if not first:
        output.say()
    held = f", with {format_money(before.held_micros, request.currency)} held" if before.held_micros else ""
    explain(f"{before.id} is {name_of(SubmissionState, before.state)}{held}.", "bold")
    explain(f"{request.provider}/{request.kind}, {request.model}", indent=2)
    if before.state != SUBMISSION_STATE_NOT_SENT:
        explain(f"Sent at {clock.spell_time(before.created_at)}", indent=2)
    output.say()
    explain(explanation(finding))
    if not finding.in_doubt or finding.result is Result.STILL_SENDING:
        return
    # Beside a task that fits, those that differ are only noise.
    alike = [each for each in search.candidates if not fields_of(each, pb.AGREEMENT_DIFFERENT)]
    shown = alike or search.candidates[:_SHOWN_CANDIDATES]
    for candidate in shown:
        _show_candidate(finding, candidate, advice)
    if hidden := len(search.candidates) + search.more_candidates - len(shown):
        output.say()
        explain(f"Left out: {output.pluralize(hidden, 'less likely task')}. --json lists up to 20.", indent=2)
    _show_ways_out(finding, advice)


def show_tally(looked_for: int, left: int) -> None:
    if not looked_for:
        output.say("Nothing is UNKNOWN.")
    elif looked_for > 1:
        output.say(f"\nStill in doubt: {left} of {looked_for}.", "bold")
