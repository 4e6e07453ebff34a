"""Decisions that stop a participant: nothing new is begun, and what it has sent is still completed."""

from counterfoil import clock
from counterfoil.v1 import run_pb2
from counterfoil.v1.decisions import USER_WITHDRAWAL, WITHDRAWN_BY_USER
from counterfoil.v1.ledger_pb2 import Decision

COHORT_CLOSED = "cohort_closed"


def withdrawn(decision: Decision) -> run_pb2.Blocker:
    """It has no owner: nobody failed."""
    detail = f"{WITHDRAWN_BY_USER}: by {decision.decided_by}, at {clock.format_time(decision.decided_at)}"
    return run_pb2.Blocker(code=USER_WITHDRAWAL, detail=detail, evidence_refs=[decision.id])


def cohort_closed(cohort_id: str, decision: Decision) -> run_pb2.Blocker:
    detail = f"the run belongs to {cohort_id}, which a decision has left behind"
    return run_pb2.Blocker(
        code=COHORT_CLOSED, owner=run_pb2.OWNER_ENVIRONMENT, detail=detail, evidence_refs=[decision.id]
    )
