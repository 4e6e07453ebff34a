"""Submissions and refusals as the JSON rows of `ledger list`."""

from typing import Any

from counterfoil.money import format_amount
from counterfoil.v1.names import name_of, word_of
from counterfoil.v1.purchase_pb2 import (
    ChargeBasis,
    Outcome,
    Refusal,
    RefusalReason,
    Submission,
    SubmissionState,
)


def submission_json(submission: Submission) -> dict[str, Any]:
    request = submission.request
    return {
        **_origin(submission),
        "attempt_id": submission.attempt_id or None,
        "state": name_of(SubmissionState, submission.state),
        "outcome": word_of(Outcome, submission.outcome),
        "task_id": submission.task_id or None,
        "currency": request.currency,
        "hold": format_amount(request.hold_micros),
        "held": format_amount(submission.held_micros),
        "charge": format_amount(submission.charge_micros) if submission.HasField("charge_micros") else None,
        "charge_basis": word_of(ChargeBasis, submission.charge_basis),
        "unpriced_units": submission.unpriced_units or None,
        "artifacts": [output.digest for output in submission.outputs if output.digest],
        "lost_outputs": [output.lost for output in submission.outputs if output.lost],
        "inputs": list(request.inputs),
        "params": dict(sorted(request.params.items())),
        "fingerprint": request.fingerprint,
        "client_request_id": submission.client_request_id or None,
        "provider_request_id": submission.provider_request_id or None,
        "duplicates": submission.duplicates,
        "excused_duplicates": submission.excused_duplicates,
        "error_code": submission.error_code or None,
        "detail": submission.detail or None,
        "waiting_for": submission.waiting_for or None,
        "settled": submission.settled,
        "resolution": submission.resolution or None,
        "cohort_id": submission.cohort_id or None,
        "execution_mode": submission.execution_mode or None,
        "evaluation_profile": submission.evaluation_profile or None,
        "planned_by": submission.planned_by or None,
        "submitted_by": submission.submitted_by or None,
        "plan_sha256": submission.plan_sha256 or None,
        "executed_request_sha256": submission.executed_request_sha256 or None,
        "filled_in": list(submission.filled_in),
        "assistance": list(submission.assistance),
        "updated_at": submission.updated_at.ToJsonString() if submission.HasField("updated_at") else None,
    }


def refusal_json(refusal: Refusal) -> dict[str, Any]:
    return {
        **_origin(refusal),
        "reason": word_of(RefusalReason, refusal.reason),
        "message": refusal.message,
        "cause_submission_id": refusal.cause_submission_id or None,
        "caused_elsewhere": refusal.caused_elsewhere,
        "currency": refusal.request.currency or None,
        "missing": format_amount(refusal.missing_micros) if refusal.HasField("missing_micros") else None,
    }


def _origin(record: Submission | Refusal) -> dict[str, Any]:
    return {
        "id": record.id,
        "run_id": record.run_id or None,
        "agent_id": record.agent_id or None,
        "case_id": record.case_id or None,
        "item_id": record.item_id or None,
        "repetition": record.repetition or None,
        "provider": record.request.provider or None,
        "kind": record.request.kind or None,
        "model": record.request.model or None,
        "created_at": record.created_at.ToJsonString() if record.HasField("created_at") else None,
    }
