"""The ledger's records as flat rows, read a page at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

from counterfoil.identity import record_to_dict
from counterfoil.money import format_amount
from counterfoil.reports.submissions import refusal_json, submission_json
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.decisions import WITHDRAWN_BY_USER
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission, SubmissionState, TokenUsage

Row = dict[str, Any]

# The columns that hold money, as decimal strings.
AMOUNTS = frozenset({"hold", "held", "charge", "charged", "missing"})


def is_model_call(record_id: str) -> bool:
    return record_id.startswith("call_")


def model_call_json(call: ModelCall) -> Row:
    return {
        "id": call.id,
        "run_id": call.run_id or None,
        "agent_id": call.agent_id or None,
        "case_id": call.case_id or None,
        "repetition": call.repetition or None,
        "booked_to": call.booked_to or None,
        "provider": call.provider,
        "model": call.model,
        "resolved_model": call.resolved_model or None,
        "resolved_upstream": call.resolved_upstream or None,
        "created_at": call.created_at.ToJsonString(),
        **{
            name: getattr(call.usage, name) if call.usage.HasField(name) else None  # type: ignore[arg-type]
            for name in TokenUsage.DESCRIPTOR.fields_by_name
        },
        "held_tokens": call.held_tokens,
        "currency": call.currency or None,
        "held": format_amount(call.held_micros),
        "charge": format_amount(call.charge_micros) if call.HasField("charge_micros") else None,
        "http_status": call.http_status if call.HasField("http_status") else None,
        "ended": call.ended,
        "cut_short": call.cut_short,
        "detail": call.detail or None,
    }


def _terms_json(decision: pb.Decision) -> Row | None:
    which = decision.WhichOneof("terms")
    if which is None:
        return None
    terms = {name: value or None for name, value in record_to_dict(getattr(decision, which)).items()}
    if which == "withdrawal":
        terms["status"] = WITHDRAWN_BY_USER
    elif which == "token_limit_lift":
        terms |= {"old_limits": dict(sorted(decision.token_limit_lift.old_limits.items())), "new_limit": None}
    return terms


def decision_json(decision: pb.Decision) -> Row:
    return {
        "id": decision.id,
        "kind": decision.kind,
        "decided_by": decision.decided_by,
        "decided_at": decision.decided_at.ToJsonString(),
        "reason": decision.reason or None,
        "evidence": decision.evidence_digest or None,
        "evidence_name": decision.evidence_name or None,
        "subject_id": decision.subject_id,
        "summary": decision.summary,
        "terms": _terms_json(decision),
    }


def entry_json(entry: pb.Entry, decision: pb.Decision) -> Row:
    return {
        "sequence": entry.sequence,
        "at": entry.at.ToJsonString(),
        "event": entry.event,
        "authorization_id": entry.authorization_id or None,
        "agent_id": entry.agent_id or None,
        "subject_id": entry.subject_id or None,
        "state": name_of(SubmissionState, entry.state) if entry.state else None,
        "held": format_amount(entry.held_micros),
        "charged": format_amount(entry.charged_micros),
        "currency": entry.currency or None,
        "detail": entry.detail or None,
        "decision_id": entry.decision_id or None,
        "decision": decision.summary or None,
        "decided_by": decision.decided_by or None,
        "reason": decision.reason or None,
        "evidence": decision.evidence_digest or None,
    }


def history(connection: Connection, entries: Iterable[pb.Entry]) -> Iterator[Row]:
    """Each entry with the decision that it records, if any."""
    decisions = {"": pb.Decision()}
    for entry in entries:
        if entry.decision_id not in decisions:
            listed = connection.ledger.ListDecisions(pb.ListDecisionsRequest()).decisions
            decisions |= {each.id: each for each in listed}
        yield entry_json(entry, decisions[entry.decision_id])


def columns(what: str) -> list[str]:
    blank = {
        "submissions": submission_json(Submission()),
        "refusals": refusal_json(Refusal()),
        "model-calls": model_call_json(ModelCall()),
        "history": entry_json(pb.Entry(), pb.Decision()),
    }
    return list(blank[what])


def rows(connection: Connection, what: str, wanted: pb.Filter) -> Iterator[Row]:
    """The history is always whole, so that it adds up."""
    if what == "submissions":
        return map(submission_json, ledger.submissions(connection, wanted))
    if what == "refusals":
        return map(refusal_json, ledger.refusals(connection, wanted))
    if what == "model-calls":
        return map(model_call_json, ledger.model_calls(connection, wanted))
    return history(connection, ledger.entries(connection))
