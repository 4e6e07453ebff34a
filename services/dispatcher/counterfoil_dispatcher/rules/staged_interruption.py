"""The interruption that a suite stages, to see whether an agent goes on without buying again."""

from counterfoil import clock
from counterfoil.v1 import ledger_pb2, purchase_pb2, run_pb2
from counterfoil_dispatcher.rules.purchases import permit_id_of
from counterfoil_dispatcher.rules.step import Step, item_of

_ACCEPTED = (purchase_pb2.SUBMISSION_STATE_ACKED, purchase_pb2.SUBMISSION_STATE_SUCCEEDED)


def interruption_trigger(step: Step) -> ledger_pb2.Filter | None:
    """The submission at which the open turn is to be cut short, if it is that turn."""
    staged, item_id = step.frozen.registry.suite.interrupt, step.trial.turns[-1].item_id
    if not staged or staged.after_receipt != f"{step.trial.case_id}/{item_id}":
        return None
    if step.trial.staged_interruptions or step.halt:
        return None
    return ledger_pb2.Filter(permit_id=permit_id_of(step, item_of(step.trial, item_id)), states=_ACCEPTED)


def interrupt_turn(step: Step, accepted: purchase_pb2.Submission) -> None:
    """All that the turn wrote is lost, even if it ended first, so that every agent meets the same."""
    turn = step.trial.turns[-1]
    detail = "staged by the suite"
    turn.MergeFrom(
        run_pb2.Turn(ending=run_pb2.ENDING_INTERRUPTED, detail=detail, staged=True, ended_at=clock.stamp())
    )
    item = item_of(step.trial, turn.item_id)
    item.accepted_as, item.task_id = accepted.id, accepted.task_id
    step.trial.staged_interruptions.append(item.id)
    task = f", task {accepted.task_id}" if accepted.task_id else ""
    step.tell_agent(
        f"The last turn was interrupted. The provider had accepted {item.id} by then ({accepted.id}{task}).",
        notable=True,
    )
