"""Holds a turn's checkpoint, messages and events against the ledger, before the case moves on."""

import asyncio

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.documents.document import parse_json
from counterfoil.formats.checkpoint import Checkpoint
from counterfoil.formats.workspace import CHECKPOINT_FILE
from counterfoil.v1 import ledger_pb2
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.rules import purchases, signs, turns
from counterfoil_dispatcher.rules.step import Step

_LOGS = ("stdout.txt", "stderr.txt", "events.jsonl")


def _word_of_agent(artifacts: ArtifactStore, step: Step) -> tuple[Checkpoint | None, list[frozenset[str]]]:
    turn, checkpoint = step.trial.turns[-1], None
    if turn.reported_phase:
        data = artifacts.read(turns.file_of(step, CHECKPOINT_FILE).digest)
        checkpoint = parse_json(Checkpoint, data, CHECKPOINT_FILE)
    logs = (
        artifacts.read(ref.digest).decode(errors="replace")
        for ref in turn.files
        if ref.relative_path.endswith(_LOGS)
    )
    return checkpoint, signs.mentions(checkpoint, logs)


async def _had_no_other_way_out(peers: Peers, step: Step) -> bool:
    """Then it can have bought nothing past the ledger, whatever it says."""
    if step.frozen.spec.isolation != "sandbox":
        return False
    visits = await peers.visits(ledger_pb2.Filter(session_id=step.workflow.session_id))
    return all(visit.service for visit in visits)


async def cross_check(peers: Peers, step: Step) -> None:
    turn = step.trial.turns[-1]
    checkpoint, pending = await asyncio.to_thread(_word_of_agent, peers.artifacts, step)
    submissions = await peers.submissions(purchases.in_case(step))
    known = signs.names_in(submissions)
    # It may also speak of a task of one of its earlier cases.
    for task_id in sorted({task_id for ids in pending if not ids & known for task_id in ids}):
        if task_id.isprintable() and task_id:
            known |= signs.names_in(
                await peers.submissions(ledger_pb2.Filter(agent_id=step.lane.agent_id, task_id=task_id))
            )
    refusals = (
        await peers.refusals(purchases.in_case(step)) if checkpoint and checkpoint.unresolved_intents else []
    )
    spoken = [
        *signs.unaccounted(step, pending, known),
        *signs.unseen_intents(step, checkpoint, submissions, refusals),
    ]
    recorded = list(signs.unsettled(submissions))
    for sign in (*spoken, *recorded):
        turn.signs.append(sign.detail)
        step.note(f"Cross-check: {sign.detail}.", notable=True)
    if spoken and await _had_no_other_way_out(peers, step):
        spoken = []
    for sign in (*spoken, *recorded):
        for provider, kind in sorted(signs.channels(step, sign)):
            await peers.ledger.FreezeOnSign(
                ledger_pb2.FreezeOnSignRequest(
                    key=turn.id,
                    session_id=step.workflow.session_id,
                    provider=provider,
                    kind=kind,
                    detail=sign.detail,
                )
            )
    step.workflow.cross_check_due = False
