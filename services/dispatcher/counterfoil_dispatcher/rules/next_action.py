"""What a lane does next. This is a pure function of its stored state, so any dispatcher can go on."""

from counterfoil.v1 import run_pb2
from counterfoil_dispatcher.rules import actions, budgets, plain
from counterfoil_dispatcher.rules.actions import Action
from counterfoil_dispatcher.rules.items import missing_input
from counterfoil_dispatcher.rules.step import OVER, Step


def next_action(step: Step) -> Action:
    if not step.trial.phase:
        return actions.StartTrial()
    if step.is_open:
        return _in_open_case(step)
    if step.open_turn:
        return _during_turn(step)
    # What was bought is seen through, whatever has become of the agent.
    if under_way := _under_way(step):
        return under_way
    if step.workflow.cross_check_due:
        return actions.CrossCheck()
    action = _between_turns(step)
    accepted = next((item for item in step.unfinished if item.accepted_as), None)
    if accepted and isinstance(action, actions.EndTrial | actions.BlockItem):
        return actions.AwaitMedia(accepted)
    return action


def _in_open_case(step: Step) -> Action:
    """One turn, which is taken again if it is interrupted, and then whatever it delivered."""
    if step.open_turn:
        return _during_turn(step)
    if step.trial.phase == run_pb2.PHASE_WAIT_MEDIA or (step.halt and step.trial.turns):
        return actions.CollectOutputs()
    return actions.EndTrial(step.halt) if step.halt else actions.OpenTurn(run_pb2.PHASE_EXECUTE_ITEM)


def _under_way(step: Step) -> Action | None:
    """Items go one at a time, in order, so only the first unfinished one can be under way."""
    for item in step.unfinished[:1]:
        if item.status == run_pb2.ITEM_STATUS_AWAITING_MEDIA:
            return actions.AwaitMedia(item)
        if item.status == run_pb2.ITEM_STATUS_RECOVERED:
            lacking = missing_input(step, item)
            return actions.BlockItem(item, lacking) if lacking else actions.ReviewRecovered(item)
        if item.status in (run_pb2.ITEM_STATUS_PLAN_IN_REVIEW, run_pb2.ITEM_STATUS_OUTPUT_IN_REVIEW):
            return actions.BlockItem(item, step.halt) if step.halt else actions.AwaitReview(item)
    return None


def _during_turn(step: Step) -> Action:
    if step.workflow.turn_epoch != step.epoch:
        return actions.AbandonTurn()
    if step.halt:
        return actions.StopTurn()
    if step.agent.generate:
        return actions.Generate()
    if not step.workflow.HasField("ask"):
        return actions.AwaitTurn()
    return plain.answer_at_once(step) or _under_way(step) or plain.for_ask(step)


def _between_turns(step: Step) -> Action:
    trial, spent = step.trial, budgets.spent(step)
    if trial.attempts[-1].ending:
        again = len(trial.attempts) < step.frozen.registry.suite.attempts and not (spent or step.halt)
        return actions.StartAttempt() if again else actions.EndTrial()
    if trial.HasField("blocker"):
        return actions.EndTrial(trial.blocker)
    if step.is_plain:
        action = plain.between_turns(step)
    else:
        action = _for_item(step, step.unfinished[0]) if step.unfinished else _to_finish(step)
    # A plan may have been sent just before a crash, which only the ledger can tell.
    if step.halt and not isinstance(action, actions.EndTrial | actions.SubmitPlan):
        return actions.EndTrial(step.halt)
    return actions.EndTrial(spent) if spent and isinstance(action, actions.OpenTurn) else action


def _for_item(step: Step, item: run_pb2.Item) -> Action:
    if blocker := missing_input(step, item):
        return actions.BlockItem(item, blocker)
    if item.status == run_pb2.ITEM_STATUS_UNPLANNED:
        return actions.OpenTurn(run_pb2.PHASE_PREPARE)
    if item.status == run_pb2.ITEM_STATUS_PLANNED:
        return actions.CheckPlan(item)
    if not item.accepted_as and (blocker := budgets.too_late_to_buy(step)):
        return actions.BlockItem(item, budgets.blame(step, blocker))
    return actions.SubmitPlan(item) if step.is_hosted else actions.OpenTurn(run_pb2.PHASE_EXECUTE_ITEM, item)


def _to_finish(step: Step) -> Action:
    """An agent that has said it is done or blocked is prompted again only if there is news."""
    whole = [turn for turn in step.trial.turns if turn.ending == run_pb2.ENDING_COMPLETED]
    if not whole:
        return actions.OpenTurn(run_pb2.PHASE_PREPARE)
    if whole[-1].reported_phase in OVER and not step.trial.news:
        return actions.EndTrial()
    return actions.OpenTurn(run_pb2.PHASE_FINALIZE)
