"""Proposals and decisions for a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from counterfoil import clock
from counterfoil.cli import output
from counterfoil.cli.ledger_advice import explain
from counterfoil.v1.ledger_pb2 import Decision

if TYPE_CHECKING:
    from counterfoil.api.decisions import Proposal


def show_proposal(proposal: "Proposal") -> None:
    explain(f"{proposal.headline}:", "bold")
    for consequence in proposal.consequences:
        explain(consequence, indent=2, bullet="- ")
    output.say()


def _show_grounds(decision: Decision) -> None:
    if decision.reason:
        explain(f"Reason: {decision.reason}", indent=2)
    if decision.evidence_digest:
        explain(f"Evidence: {decision.evidence_name} {decision.evidence_digest}".replace("  ", " "), indent=2)


def show_outcome(made: Decision | None) -> None:
    if made is None:
        output.say("This was a dry run: nothing is recorded.")
        return
    explain(f"Decided by {made.decided_by} at {clock.spell_time(made.decided_at)}, as {made.id}.", "green")
    _show_grounds(made)
    if made.HasField("new_cohort"):
        explain(f"New runs join {made.new_cohort.cohort_id}.")


def show_decisions(decisions: Sequence[Decision], saved: Mapping[str, str]) -> None:
    for each in decisions:
        kind = each.kind.replace("_", "-")
        explain(f"{clock.spell_time(each.decided_at)}  {each.id}  {kind}, by {each.decided_by}", "bold")
        explain(each.summary, indent=2)
        _show_grounds(each)
        if each.id in saved:
            output.say(f"  Saved {saved[each.id]}")
    if not decisions:
        output.say("Nothing has been decided.")
