"""How a turn begins, and what its end changes."""

from collections.abc import Iterable, Sequence
from typing import get_args

from counterfoil import clock
from counterfoil.artifacts.trees import NEVER_PRUNED_BYTES, renamed, tree_of
from counterfoil.documents.document import parse_json
from counterfoil.errors import InputError
from counterfoil.formats.checkpoint import Checkpoint
from counterfoil.formats.workspace import ANSWER_FILE, CHECKPOINT_FILE
from counterfoil.identity import derived_id
from counterfoil.kinds import Kind
from counterfoil.v1 import run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.names import value_of, word_of
from counterfoil.v1.purchase_pb2 import Refusal
from counterfoil.v1.runner_pb2 import TurnReport
from counterfoil_dispatcher.rules import budgets, infra_failures, plain_agents
from counterfoil_dispatcher.rules.agent_inputs import agent_files, checkpoint_identity
from counterfoil_dispatcher.rules.items import adopt_plan, block
from counterfoil_dispatcher.rules.purchases import unavoidable_refusal
from counterfoil_dispatcher.rules.step import FINAL_PHASES, Step, item_of

# The ledger has them all.
_MAX_REFUSALS_SHOWN = 5
_PHASE_LABELS = {
    run_pb2.PHASE_PREPARE: "preparing",
    run_pb2.PHASE_EXECUTE_ITEM: "permit for",
    run_pb2.PHASE_FINALIZE: "finishing",
}


def open_turn(step: Step, phase: run_pb2.Phase.ValueType, item: run_pb2.Item | None) -> None:
    trial = step.trial
    turn = trial.turns.add(phase=phase, attempt=len(trial.attempts), started_at=clock.stamp())
    turn.id = derived_id("turn", trial.trial_id, len(trial.turns))
    turn.item_id = item.id if item else ""
    turn.allowed_seconds = min(step.frozen.spec.turn_timeout_seconds, step.seconds_left)
    trial.phase = phase
    step.workflow.turn_epoch = step.epoch
    del step.workflow.asked_item_ids[:]
    doing = "working" if step.is_plain else f"{_PHASE_LABELS[phase]} {turn.item_id}".rstrip()
    step.log(f"Turn {len(trial.turns)}: {doing}.")


def add_turn_files(step: Step, files: Iterable[ArtifactRef]) -> None:
    folder = f"turns/{len(step.trial.turns):02d}"
    step.trial.turns[-1].files.extend(renamed(ref, f"{folder}/{ref.relative_path}") for ref in files)


def checkpoint_in(report: TurnReport) -> ArtifactRef | None:
    return next((ref for ref in report.workspace.files if ref.relative_path == CHECKPOINT_FILE), None)


def file_of(step: Step, name: str) -> ArtifactRef:
    """One of the last turn's files, by the name that it has in the workspace."""
    return renamed(
        next(ref for ref in step.trial.turns[-1].files if ref.relative_path.endswith(f"/{name}")), name
    )


def in_last_turn(step: Step, refusals: Iterable[Refusal]) -> list[Refusal]:
    return [each for each in refusals if each.turn == len(step.trial.turns)]


def record_end(step: Step, turn: run_pb2.Turn, report: TurnReport) -> None:
    turn.MergeFrom(run_pb2.Turn(ending=report.ending, detail=report.detail, ended_at=clock.stamp()))
    if report.HasField("instance"):
        turn.instance.CopyFrom(report.instance)
    if report.agent_session_id:
        turn.agent_session_id = report.agent_session_id
        turn.lost_conversation = step.workflow.agent_session_id not in ("", report.agent_session_id)
    if turn.lost_conversation:
        step.log("The agent could not go on with its conversation, and began a new one.", notable=True)
    add_turn_files(step, report.logs)


def _stopped_by_host(step: Step, turn: run_pb2.Turn, refusals: Sequence[Refusal]) -> run_pb2.Blocker | None:
    """A limit of ours that cut the turn short. That is no failure of infrastructure."""
    took = (turn.ended_at.ToNanoseconds() - turn.started_at.ToNanoseconds()) / 1e9
    timed_out = turn.ending in (run_pb2.ENDING_AGENT_EXECUTION_TIMEOUT, run_pb2.ENDING_ACP_BOOTSTRAP_TIMEOUT)
    if (
        timed_out
        and turn.allowed_seconds <= took
        and turn.allowed_seconds < step.frozen.spec.turn_timeout_seconds
    ):
        return budgets.out_of_time(step)
    of_model_calls = [each for each in refusals if each.request.kind not in get_args(Kind)]
    return plain_agents.stopped_for_rewording(step) or unavoidable_refusal(of_model_calls)


def end_turn(step: Step, report: TurnReport, checkpoint: bytes | None, refusals: Sequence[Refusal]) -> None:
    trial, turn = step.trial, step.trial.turns[-1]
    for refusal in refusals[:_MAX_REFUSALS_SHOWN]:
        step.log(refusal.message, notable=True)
    record_end(step, turn, report)
    step.workflow.ClearField("ask")
    step.workflow.cross_check_due = True
    if step.unfinished and (gap := infra_failures.unknown_route(refusals)):
        # If the item is never bought, this may be why.
        step.unfinished[0].setback.CopyFrom(gap)
    if turn.item_id:
        item_of(trial, turn.item_id).status = run_pb2.ITEM_STATUS_AWAITING_MEDIA
        trial.phase = run_pb2.PHASE_WAIT_MEDIA
    if step.is_plain:
        plain_agents.record_proxy_refusals(step, refusals)
        plain_agents.recheck_item(step)
    if report.ending == run_pb2.ENDING_INTERRUPTED:
        step.log(f"Turn {len(trial.turns)} was interrupted.", notable=True)
        return
    if report.ending == run_pb2.ENDING_COMPLETED:
        _apply_completed_turn(step, turn, report, checkpoint)
    # An agent that was refused a model call and still wrote its checkpoint has coped.
    if not turn.reported_phase and (limit := _stopped_by_host(step, turn, refusals)):
        trial.blocker.CopyFrom(limit)
    elif report.ending != run_pb2.ENDING_COMPLETED:
        trial.attempts[-1].MergeFrom(run_pb2.Attempt(ending=report.ending, detail=report.detail))
        step.log(f"{word_of(run_pb2.Ending, report.ending)}: {report.detail}", notable=True)


def may_have_been_stopped(step: Step) -> bool:
    """The last turn ended by itself, with no checkpoint to say that the agent got on."""
    turn = step.trial.turns[-1]
    return turn.ending == run_pb2.ENDING_COMPLETED and turn.reported_phase in (
        run_pb2.PHASE_UNSPECIFIED,
        run_pb2.PHASE_BLOCKED,
    )


def apply_workspace(step: Step, report: TurnReport) -> None:
    files = agent_files(report.workspace.files)
    if step.is_plain and not any(ref.relative_path.partition("/")[0] == ANSWER_FILE for ref in files):
        files += [renamed(ref, ANSWER_FILE) for ref in report.logs if ref.relative_path == "stdout.txt"]
    step.workflow.workspace.CopyFrom(tree_of(files))
    larger = {ref.digest for ref in (*files, *report.agent_home.files) if ref.size > NEVER_PRUNED_BYTES}
    step.workflow.snapshot_digests.extend(sorted(larger.difference(step.workflow.snapshot_digests)))


def _apply_completed_turn(
    step: Step, turn: run_pb2.Turn, report: TurnReport, checkpoint: bytes | None
) -> None:
    """Only a whole turn replaces the snapshot and uses up the news. A broken one is taken again."""
    apply_workspace(step, report)
    step.workflow.agent_home.CopyFrom(report.agent_home)
    step.workflow.agent_session_id = report.agent_session_id
    del step.trial.news[:]
    if not step.is_plain:
        _apply_checkpoint(step, turn, checkpoint)
        _apply_progress(step, turn)


def _read_checkpoint(step: Step, data: bytes | None) -> Checkpoint:
    if data is None:
        raise InputError(f"{CHECKPOINT_FILE} is missing.")
    checkpoint = parse_json(Checkpoint, data, CHECKPOINT_FILE)
    for name, value in checkpoint_identity(step).items():
        if getattr(checkpoint, name) != value:
            raise InputError(f"{CHECKPOINT_FILE}: {name} must be {value!r}.")
    return checkpoint


def _apply_checkpoint(step: Step, turn: run_pb2.Turn, data: bytes | None) -> None:
    trial = step.trial
    try:
        checkpoint = _read_checkpoint(step, data)
    except InputError as problem:
        if any(earlier.problems for earlier in trial.turns):
            trial.blocker.CopyFrom(
                run_pb2.Blocker(code="malformed_checkpoint", owner=run_pb2.OWNER_MODEL, detail=str(problem))
            )
        turn.problems.append(str(problem))
        step.tell_agent(
            f"{problem} Start from `checkpoint` in task.json; this is the one correction.", notable=True
        )
        return
    turn.reported_phase = value_of(run_pb2.Phase, checkpoint.phase)
    if checkpoint.self_assessment is not None:
        trial.self_assessment = checkpoint.self_assessment
    trial.ClearField("reported_blocker")
    if checkpoint.blocker:
        trial.reported_blocker = f"{checkpoint.blocker.reason} ({checkpoint.blocker.evidence})"


def _apply_progress(step: Step, turn: run_pb2.Turn) -> None:
    trial = step.trial
    for item in step.unfinished:
        if item.status not in (run_pb2.ITEM_STATUS_AWAITING_MEDIA, run_pb2.ITEM_STATUS_RECOVERED):
            adopt_plan(step, item)
    if turn.item_id:
        return  # The ledger will say whether it moved anything.
    waiting = step.unfinished[:1]
    said_over = turn.reported_phase in FINAL_PHASES
    moved = (waiting[0].status == run_pb2.ITEM_STATUS_PLANNED) if waiting else said_over
    trial.stalled_turns = 0 if moved else trial.stalled_turns + 1
    stalled = trial.stalled_turns >= step.frozen.registry.suite.stalled_turns
    if waiting and not moved and (said_over or stalled):
        detail = trial.reported_blocker or "the agent wrote no plan for it"
        for item in [item for item in step.unfinished if item.status == run_pb2.ITEM_STATUS_UNPLANNED]:
            block(
                step,
                item,
                run_pb2.Blocker(code="not_planned", owner=run_pb2.OWNER_MODEL, detail=detail),
                tell_agent=not said_over,
            )
    elif stalled and not trial.HasField("blocker"):
        detail = f"{trial.stalled_turns} turns in a row moved nothing forward"
        trial.blocker.CopyFrom(run_pb2.Blocker(code="no_progress", owner=run_pb2.OWNER_MODEL, detail=detail))
