"""Freezes: what caused each, and what ends it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from counterfoil.cli import output
from counterfoil.cli.ledger_advice import Advice, explain, suggest
from counterfoil.cli.options import Target
from counterfoil.v1.names import word_of
from counterfoil.v1.purchase_pb2 import FREEZE_CAUSE_UNKNOWN_OUTCOME, Freeze, FreezeCause

if TYPE_CHECKING:
    from counterfoil.api.ledger.resolve import Thaw


def freeze_json(freeze: Freeze) -> dict[str, Any]:
    return {
        "id": freeze.id,
        "agent_id": freeze.agent_id,
        "scope": freeze.scope,
        "run_id": freeze.run_id or None,
        "left_behind": freeze.left_behind,
        "provider": freeze.provider,
        "kind": freeze.kind,
        "cause": word_of(FreezeCause, freeze.cause),
        "submission_id": freeze.submission_id or None,
        "detail": freeze.detail,
        "opened_at": freeze.opened_at.ToJsonString(),
        "closed_at": freeze.closed_at.ToJsonString() if freeze.HasField("closed_at") else None,
    }


def _whom(freeze: Freeze) -> str:
    if freeze.scope == "guard":
        return "guard jobs"
    if freeze.run_id:
        return f"run {freeze.run_id}, and no other"
    return f'agent "{freeze.agent_id}"' + (
        " in an earlier cohort, not in new runs" if freeze.left_behind else ""
    )


def _cause(freeze: Freeze) -> str:
    return f"At {freeze.submission_id or 'a cross-check'}, {freeze.detail}."


def show_open(freezes: Sequence[Freeze], target: Target) -> None:
    advice = Advice(target)
    for each in (each for each in freezes if not each.HasField("closed_at")):
        output.say()
        explain(f"{each.provider}/{each.kind} is frozen for {_whom(each)}.", "yellow")
        explain(_cause(each), indent=2)
        if each.cause == FREEZE_CAUSE_UNKNOWN_OUTCOME:
            command = advice.command("reconcile", each.submission_id)
            suggest("Only evidence ends an UNKNOWN. Look it up with", command, indent=2)
        else:
            command = advice.command("unfreeze", each.submission_id or each.id)
            suggest("When you have reviewed that, go on with", command, indent=2)


def thaw_json(thaw: "Thaw") -> dict[str, Any]:
    return {
        "closed": [freeze_json(each) for each in thaw.closed],
        "still_open": [freeze_json(each) for each in thaw.still_open],
        "unknown": [each.id for each in thaw.unknown],
    }


def show_thaw(thaw: "Thaw", target: Target, *, narrowed: bool) -> None:
    frozen = {(each.scope, each.provider, each.kind) for each in thaw.still_open}
    for each in thaw.closed:
        if (each.scope, each.provider, each.kind) in frozen:
            explain(f"{each.provider}/{each.kind} has one cause fewer for {_whom(each)}.")
        else:
            explain(f"{each.provider}/{each.kind} is open again for {_whom(each)}.", "green")
        explain(f"Reviewed: {_cause(each)}", indent=2)
    if not thaw.closed:
        nothing = "No freeze matches that." if narrowed else "No channel is frozen."
        explain("Nothing was unfrozen." if thaw.still_open else nothing)
    show_open(thaw.still_open, target)
    shown = {each.submission_id for each in thaw.still_open}
    if unknown := [each.id for each in thaw.unknown if each.id not in shown]:
        output.say()
        which = f"{unknown[0]} is" if len(unknown) == 1 else f"{len(unknown)} submissions are"
        suggest(
            f"{which} still UNKNOWN, which unfreezing never ends, so an identical request is still refused. "
            "Look for evidence with",
            Advice(target).command("reconcile", *(unknown if len(unknown) == 1 else ())),
        )
