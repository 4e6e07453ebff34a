"""Compares a turn's checkpoint and logs with the ledger, and freezes a channel on a discrepancy."""

import asyncio

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.documents.document import parse_json
from counterfoil.formats.checkpoint import Checkpoint
from counterfoil.formats.workspace import CHECKPOINT_FILE
from counterfoil.v1 import ledger_pb2
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.rules import cross_check, purchases, turns
from counterfoil_dispatcher.rules.step import Step

_LOGS = ("stdout.txt", "stderr.txt", "events.jsonl")


def _agent_claims(artifacts: ArtifactStore, step: Step) -> tuple[Checkpoint | None, list[frozenset[str]]]:
    turn, checkpoint = step.trial.turns[-1], None
    if turn.reported_phase:
        data = artifacts.read(turns.file_of(step, CHECKPOINT_FILE).digest)
        checkpoint = parse_json(Checkpoint, data, CHECKPOINT_FILE)
    logs = (
        artifacts.read(ref.digest).decode(errors="replace")
        for ref in turn.files
        if ref.relative_path.endswith(_LOGS)
    )
    return checkpoint, cross_check.mentioned_tasks(checkpoint, logs)


async def _could_only_reach_proxy(peers: Peers, step: Step) -> bool:
    """Then it can have bought nothing past the ledger, whatever it says."""
    if step.frozen.spec.isolation != "sandbox":
        return False
    visits = await peers.visits(ledger_pb2.Filter(session_id=step.workflow.session_id))
    return all(visit.service for visit in visits)


async def run_cross_check(peers: Peers, step: Step) -> None:
    turn = step.trial.turns[-1]
    checkpoint, pending = await asyncio.to_thread(_agent_claims, peers.artifacts, step)
    submissions = await peers.submissions(purchases.case_filter(step))
    known = cross_check.known_ids(submissions)
    # It may also speak of a task of one of its earlier cases.
    for task_id in sorted({task_id for ids in pending if not ids & known for task_id in ids}):
        if task_id.isprintable() and task_id:
            known |= cross_check.known_ids(
                await peers.submissions(ledger_pb2.Filter(agent_id=step.lane.agent_id, task_id=task_id))
            )
    refusals = (
        await peers.refusals(purchases.case_filter(step))
        if checkpoint and checkpoint.unresolved_intents
        else []
    )
    claimed = [
        *cross_check.unknown_tasks(step, pending, known),
        *cross_check.unseen_intents(step, checkpoint, submissions, refusals),
    ]
    recorded = list(cross_check.unsettled_submissions(submissions))
    for discrepancy in (*claimed, *recorded):
        turn.signs.append(discrepancy.detail)
        step.log(f"Cross-check: {discrepancy.detail}.", notable=True)
    if claimed and await _could_only_reach_proxy(peers, step):
        claimed = []
    for discrepancy in (*claimed, *recorded):
        for provider, kind in sorted(cross_check.channels_to_freeze(step, discrepancy)):
            await peers.ledger.FreezeOnSign(
                ledger_pb2.FreezeOnSignRequest(
                    key=turn.id,
                    session_id=step.workflow.session_id,
                    provider=provider,
                    kind=kind,
                    detail=discrepancy.detail,
                )
            )
    step.workflow.cross_check_due = False
