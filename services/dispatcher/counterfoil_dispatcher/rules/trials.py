"""How a workflow and its trials begin and end, where their inputs came from, and what they wait for."""

import secrets
from collections.abc import Collection, Set

from counterfoil import clock
from counterfoil.artifacts.trees import renamed, tree_of
from counterfoil.identity import derived_id
from counterfoil.suites.registry import Registry
from counterfoil.v1 import run_pb2
from counterfoil.v1.decisions import STOPPED_EARLY
from counterfoil.v1.dispatcher_pb2 import Lane, Workflow
from counterfoil.v1.endings import crash_blocker
from counterfoil.v1.names import value_of, word_of
from counterfoil.v1.run_terms import GOLDEN
from counterfoil_dispatcher.rules import actions, budgets, plain_agents
from counterfoil_dispatcher.rules.frozen_run import FrozenRun, applies_to, trial_id
from counterfoil_dispatcher.rules.items import block, input_blocker, missing_input
from counterfoil_dispatcher.rules.step import Step


def new_workflow(
    frozen: FrozenRun, lane: Lane, planned: run_pb2.PlannedWorkflow, lane_case_ids: Set[str]
) -> Workflow:
    """With those of its cases that are the lane's."""
    session_id = derived_id("sid", lane.run_id, lane.agent_id, lane.repetition, planned.id)
    workflow = Workflow(id=planned.id, session_id=session_id, session_token=secrets.token_hex(20))
    for case_id in (each for each in planned.case_ids if each in lane_case_ids):
        trial = workflow.trials.add(case_id=case_id, workflow_id=planned.id, session_id=session_id)
        trial.trial_id = trial_id(lane.run_id, lane.agent_id, case_id, lane.repetition)
        negative = frozen.registry.is_negative(case_id)
        for item_id, item in frozen.registry.case(case_id).items.items():
            status = run_pb2.ITEM_STATUS_WITHHELD if negative else run_pb2.ITEM_STATUS_UNPLANNED
            inherited = lane.inheritance.items.get(f"{case_id}/{item_id}")
            trial.items.append(inherited or run_pb2.Item(id=item_id, kind=item.kind, status=status))
    return workflow


def _is_deliverable(step: Step, path: str) -> bool:
    return any(path.startswith(each) if each.endswith("/") else path == each for each in step.case.deliver)


def _reason_not_to_start(step: Step) -> run_pb2.Blocker | None:
    if step.halt:
        return step.halt
    for check in step.frozen.blocking_checks.get(step.trial.case_id, ()):
        if applies_to(check, step.lane.agent_id):
            return run_pb2.Blocker(
                code="not_ready", owner=value_of(run_pb2.Owner, check.owner), detail=check.detail
            )
    # An input that no item uses is one that the case as a whole needs.
    used = {name for item in step.case.items.values() for name in item.uses}
    for name, given in step.case.inputs.items():
        if (given.required or name not in used) and (blocker := input_blocker(step, name)):
            return blocker
    blockers = [missing_input(step, item) for item in step.unfinished]
    return blockers[0] if blockers and all(blockers) else None


def start_trial(step: Step) -> None:
    step.trial.started_at.CopyFrom(clock.stamp())
    step.trial.phase = run_pb2.PHASE_PREPARE
    if (blocker := _reason_not_to_start(step)) or step.case.host_only:
        end_trial(step, blocker)
        return
    # What an earlier case of the workflow left must not pass for this one's work.
    kept = [
        ref
        for ref in step.workflow.workspace.files
        if not ref.relative_path.startswith("plans/") and not _is_deliverable(step, ref.relative_path)
    ]
    step.workflow.workspace.CopyFrom(tree_of(kept))
    step.trial.attempts.add(ordinal=1)
    for item in step.trial.items:
        if item.HasField("origin"):
            step.tell_agent(
                f"{item.id} was bought in run {item.origin.source_run_id}, and is not bought again."
            )
        elif item.status == run_pb2.ITEM_STATUS_BLOCKED:
            step.tell_agent(f"{item.id} is blocked: {item.blocker.detail}", notable=True)


def start_attempt(step: Step) -> None:
    """After a failure of infrastructure. What was bought stays bought."""
    attempt = step.trial.attempts.add(ordinal=len(step.trial.attempts) + 1)
    step.tell_agent(f"The last turn did not end properly. This is attempt {attempt.ordinal}.")


def _close_attempts(trial: run_pb2.Trial) -> None:
    if not trial.turns:
        del trial.attempts[:]
        return
    trial.attempts[-1].ending = trial.attempts[-1].ending or run_pb2.ENDING_COMPLETED
    trial.attempts[-1].canonical = True


def _raised_refusal(item: run_pb2.Item, ending: run_pb2.Blocker) -> run_pb2.Blocker | None:
    """An agent whose request was wrong has failed, whether it then raises the error or swallows it."""
    exited = ending.code == word_of(run_pb2.Ending, run_pb2.ENDING_AGENT_EXIT_ERROR)
    return item.setback if exited and item.setback.code == plain_agents.REQUEST_REFUSED else None


def end_trial(step: Step, blocker: run_pb2.Blocker | None) -> None:
    trial = step.trial
    _close_attempts(trial)
    if blocker:
        blocker = budgets.attribute_timeout(step, blocker)
        trial.blocker.CopyFrom(blocker)
    elif trial.attempts and (last := trial.attempts[-1]).ending != run_pb2.ENDING_COMPLETED:
        blocker = crash_blocker(last)
    if blocker:
        for item in step.unfinished:
            item.blocker.CopyFrom(missing_input(step, item) or _raised_refusal(item, blocker) or blocker)
            item.status = run_pb2.ITEM_STATUS_BLOCKED
    for name, ref in step.inputs().items():
        trial.inputs[name].CopyFrom(ref)
    _record_origins(step)
    for ref in step.workflow.workspace.files:
        if trial.turns and _is_deliverable(step, ref.relative_path):
            trial.delivered[ref.relative_path].CopyFrom(renamed(ref, f"delivered/{ref.relative_path}"))
    del trial.news[:]
    trial.ended_at.CopyFrom(clock.stamp())
    stopped = blocker or any(item.status == run_pb2.ITEM_STATUS_BLOCKED for item in trial.items)
    trial.phase = run_pb2.PHASE_BLOCKED if stopped else run_pb2.PHASE_STEP_COMPLETE
    if trial.blocker.code != STOPPED_EARLY:
        step.log(f"Stopped: {blocker.detail}" if blocker else "The case is over.", notable=bool(blocker))


def reset_for_restart(workflow: Workflow) -> None:
    """An open case's trial that died of what paused the run. It gets back all that it bought."""
    (trial,) = workflow.trials
    for name in ("blocker", "delivered", "ended_at"):
        trial.ClearField(name)
    fresh = [
        run_pb2.Item(id=item.id, kind=item.kind, status=run_pb2.ITEM_STATUS_UNPLANNED) for item in trial.items
    ]
    del trial.items[:]
    trial.items.extend(fresh)
    trial.attempts[-1].canonical = False
    trial.attempts.add(ordinal=len(trial.attempts) + 1)
    trial.phase, workflow.active_seconds = run_pb2.PHASE_PREPARE, 0
    workflow.ClearField("workspace")


def apply(step: Step, action: actions.StateAction) -> None:
    match action:
        case actions.StartTrial():
            start_trial(step)
        case actions.StartAttempt():
            start_attempt(step)
        case actions.BlockItem(item, blocker):
            block(step, item, blocker)
        case actions.EndTrial(blocker):
            end_trial(step, blocker)


def _made_from_golden(step: Step, input_name: str) -> bool:
    """What is made from a golden file is no more a test of the whole chain than the file is."""
    if input_name in step.golden:
        return True
    address = step.case.inputs[input_name].source
    if address is None:
        return False
    case_id, item_id = address
    uses = step.frozen.registry.case(case_id).items[item_id].uses
    if case_id == step.trial.case_id:
        return any(_made_from_golden(step, name) for name in uses)
    origins = step.trial_of(case_id).input_origins
    return any(name in origins and origins[name].kind == GOLDEN for name in uses)


def _record_origins(step: Step) -> None:
    for name, ref in step.inputs().items():
        source = step.source(name)
        if _made_from_golden(step, name):
            step.trial.input_origins[name].CopyFrom(run_pb2.Origin(kind=GOLDEN, digests=[ref.digest]))
        elif source and source.HasField("origin"):
            step.trial.input_origins[name].CopyFrom(source.origin)


def cases_awaited_by(registry: Registry, workflow: Workflow, earlier: Collection[str]) -> list[str]:
    """Those of `earlier` that it takes inputs from. A self-assessment is about all that are no samples."""
    own = [trial.case_id for trial in workflow.trials]
    if any(map(registry.assesses_others, own)):
        return [case_id for case_id in earlier if not registry.sources[case_id].sample]
    sources = (given.source for each in own for given in registry.case(each).inputs.values())
    return sorted({source[0] for source in sources if source and source[0] in earlier})
