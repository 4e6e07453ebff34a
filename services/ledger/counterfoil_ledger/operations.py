"""A batch of the submitter's operations, with one result each."""

from collections.abc import Sequence

import sqlalchemy as sa

from counterfoil import clock, telemetry
from counterfoil.errors import InputError
from counterfoil.v1.ledger_pb2 import Operation, OperationResult
from counterfoil.v1.purchase_pb2 import Visit
from counterfoil_ledger import claims, liveness, model_calls, receipts, refusals
from counterfoil_ledger.rules.session_state import Hearing
from counterfoil_ledger.rules.validation import clipped, require
from counterfoil_ledger.store import session_store, traffic_store


def _log_visit(connection: sa.Connection, reported: Visit) -> None:
    require(reported, "id", "session_id", "host")
    session = session_store.get(connection, reported.session_id).session
    visit = Visit(
        id=reported.id,
        host=clipped(reported.host, 300),
        method=clipped(reported.method, 20),
        service=clipped(reported.service, 200),
        path=clipped(reported.path),
        status=reported.status if reported.HasField("status") else None,
        at=clock.stamp(),
    )
    visit.session_id, visit.run_id, visit.agent_id = session.id, session.run_id, session.agent_id
    visit.repetition, visit.case_id = session.repetition, session.case_id
    traffic_store.add_visit(connection, visit)


def _notice(connection: sa.Connection, operation: Operation, hearing: Hearing) -> None:
    match operation.WhichOneof("operation"):
        case "heartbeat":
            liveness.hear(connection, operation.heartbeat, hearing)
        case "sender_ended":
            liveness.end_sender(connection, operation.sender_ended)
        case "binding_ended":
            liveness.end_binding(connection, operation.binding_ended, hearing)
        case "link":
            require(operation.link, "scope", "url", "digest")
            traffic_store.save_link(connection, operation.link)
        case "visit":
            _log_visit(connection, operation.visit)
        case _:
            raise InputError("The operation is empty, or of a kind that this ledger does not know.")


def perform(connection: sa.Connection, operation: Operation, hearing: Hearing) -> OperationResult:
    match operation.WhichOneof("operation"):
        case "claim":
            return claims.answer(connection, operation, hearing)
        case "receipt":
            return OperationResult(recorded=receipts.take(connection, operation.receipt))
        case "delivery":
            return OperationResult(recorded=receipts.take_delivery(connection, operation.delivery))
        case "watch":
            return OperationResult(recorded=receipts.take_watch(connection, operation.watch))
        case "refusal":
            return OperationResult(refused=refusals.record_reported(connection, operation.refusal))
        case "model_claim":
            return model_calls.answer(connection, operation.model_claim, hearing)
        case "model_receipt":
            return OperationResult(model_call=model_calls.take(connection, operation.model_receipt))
    _notice(connection, operation, hearing)
    return OperationResult()


def perform_all(
    connection: sa.Connection, operations: Sequence[Operation], hearing: Hearing
) -> list[OperationResult]:
    """For the usual batch, which needs no savepoints: it raises if any operation is at fault."""
    return [perform(connection, operation, hearing) for operation in operations]


def perform_each(
    connection: sa.Connection, operations: Sequence[Operation], hearing: Hearing
) -> list[OperationResult]:
    """With a savepoint around each, so that one at fault leaves no trace and the others stand."""
    results = []
    for operation in operations:
        try:
            with connection.begin_nested():
                results.append(perform(connection, operation, hearing))
        except InputError as error:
            results.append(OperationResult(error=clipped(str(error))))
    return results


def trace(operation: Operation, result: OperationResult) -> None:
    """Called after the commit, since work that is run again would repeat a span opened inside it."""
    if not operation.traceparent:
        return
    submission_id = result.granted.id or result.recorded.id or result.shared.submission.id
    ids = {
        "submission_id": submission_id,
        "model_call_id": result.model_call.id or result.replayed.id,
        "refusal_id": result.refused.id,
    }
    with telemetry.span(f"ledger.{operation.WhichOneof('operation')}", operation.traceparent):
        telemetry.annotate(
            result=result.WhichOneof("result") or "done", **{k: v for k, v in ids.items() if v}
        )
