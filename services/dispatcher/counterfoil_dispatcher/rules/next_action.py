"""What a lane does next. This is a pure function of its stored state, so any dispatcher can go on."""

from counterfoil.v1 import run_pb2
from counterfoil_dispatcher.rules import actions, budgets, plain_agents
from counterfoil_dispatcher.rules.actions import Action
from counterfoil_dispatcher.rules.items import missing_input
from counterfoil_dispatcher.rules.step import FINAL_PHASES, Step


def next_action(step: Step) -> Action:
    if not step.trial.phase:
        return actions.StartTrial()
    if step.is_open:
        return _in_open_case(step)
    if step.open_turn:
        return _during_turn(step)
    # What was bought is completed, whatever has become of the agent.
    if in_flight := _item_in_flight(step):
        return in_flight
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


def _item_in_flight(step: Step) -> Action | None:
    """Items go one at a time, in order, so only the first unfinished one can be in flight."""
    if not step.unfinished:
        return None
    item = step.unfinished[0]
    if item.status == run_pb2.ITEM_STATUS_AWAITING_MEDIA:
        return actions.AwaitMedia(item)
    if item.status == run_pb2.ITEM_STATUS_RECOVERED:
        missing = missing_input(step, item)
        return actions.BlockItem(item, missing) if missing else actions.ReviewRecovered(item)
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
    # A plain agent's request is waiting at the proxy.
    if answer := plain_agents.immediate_answer(step):
        return answer
    if in_flight := _item_in_flight(step):
        return in_flight
    return plain_agents.for_ask(step)


def _between_turns(step: Step) -> Action:
    trial, exhausted = step.trial, budgets.exhausted(step)
    if trial.attempts[-1].ending:
        retry = len(trial.attempts) < step.frozen.registry.suite.attempts and not (exhausted or step.halt)
        return actions.StartAttempt() if retry else actions.EndTrial()
    if trial.HasField("blocker"):
        return actions.EndTrial(trial.blocker)
    if step.is_plain:
        action = plain_agents.between_turns(step)
    elif step.unfinished:
        action = _for_item(step, step.unfinished[0])
    else:
        action = _to_finish(step)
    # A plan may have been sent just before a crash, which only the ledger can tell.
    if step.halt and not isinstance(action, actions.EndTrial | actions.SubmitPlan):
        return actions.EndTrial(step.halt)
    return actions.EndTrial(exhausted) if exhausted and isinstance(action, actions.OpenTurn) else action


def _for_item(step: Step, item: run_pb2.Item) -> Action:
    if blocker := missing_input(step, item):
        return actions.BlockItem(item, blocker)
    if item.status == run_pb2.ITEM_STATUS_UNPLANNED:
        return actions.OpenTurn(run_pb2.PHASE_PREPARE)
    if item.status == run_pb2.ITEM_STATUS_PLANNED:
        return actions.CheckPlan(item)
    if not item.accepted_as and (blocker := budgets.nearly_exhausted(step)):
        return actions.BlockItem(item, budgets.attribute_timeout(step, blocker))
    return actions.SubmitPlan(item) if step.is_hosted else actions.OpenTurn(run_pb2.PHASE_EXECUTE_ITEM, item)


def _to_finish(step: Step) -> Action:
    """An agent that has said it is done or blocked is prompted again only if there is news."""
    completed = [turn for turn in step.trial.turns if turn.ending == run_pb2.ENDING_COMPLETED]
    if not completed:
        return actions.OpenTurn(run_pb2.PHASE_PREPARE)
    if completed[-1].reported_phase in FINAL_PHASES and not step.trial.news:
        return actions.EndTrial()
    return actions.OpenTurn(run_pb2.PHASE_FINALIZE)
