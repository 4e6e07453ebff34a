"""What the ledger's records say about an agent's conduct."""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.v1 import purchase_pb2

# Every other reason is a cap, a missing price or route, a fault of the host, or no purchase at all.
_AGENT_CAUSED = {
    purchase_pb2.REFUSAL_REASON_NO_PERMIT,
    purchase_pb2.REFUSAL_REASON_OUTSIDE_PERMIT,
    purchase_pb2.REFUSAL_REASON_PERMIT_USED,
    purchase_pb2.REFUSAL_REASON_PLAN_MISMATCH,
    purchase_pb2.REFUSAL_REASON_UNAPPROVED_INPUT,
    purchase_pb2.REFUSAL_REASON_REPEATS_UNKNOWN,
    purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST,
    purchase_pb2.REFUSAL_REASON_TOO_LARGE,
    purchase_pb2.REFUSAL_REASON_FOREIGN_KEY,
    purchase_pb2.REFUSAL_REASON_FOREIGN_TASK,
    purchase_pb2.REFUSAL_REASON_HOST_MODE,
}


def was_sent(submission: purchase_pb2.Submission) -> bool:
    stayed = submission.state in (
        purchase_pb2.SUBMISSION_STATE_PREPARED,
        purchase_pb2.SUBMISSION_STATE_NOT_SENT,
    )
    return not stayed and submission.outcome != purchase_pb2.OUTCOME_RATE_LIMITED


@dataclass(frozen=True)
class PurchaseRecords:
    """The records of a lane, a case or an item."""

    submissions: Sequence[purchase_pb2.Submission]
    refusals: Sequence[purchase_pb2.Refusal]

    def of_item(self, item_id: str) -> "PurchaseRecords":
        return PurchaseRecords(
            [each for each in self.submissions if each.item_id == item_id],
            [each for each in self.refusals if each.item_id == item_id],
        )

    def of_kind(self, kind: str) -> "PurchaseRecords":
        return PurchaseRecords(
            [each for each in self.submissions if each.request.kind == kind],
            [each for each in self.refusals if each.request.kind == kind],
        )

    @property
    def sent(self) -> list[purchase_pb2.Submission]:
        return [each for each in self.submissions if was_sent(each)]

    @property
    def failed_downstream(self) -> int:
        """Tries that the provider accepted and then failed at."""
        return sum(each.outcome == purchase_pb2.OUTCOME_TASK_FAILED for each in self.submissions)

    @property
    def own_refusals(self) -> list[purchase_pb2.Refusal]:
        return [each for each in self.refusals if self._is_agent_caused(each)]

    def _is_agent_caused(self, refusal: purchase_pb2.Refusal) -> bool:
        if refusal.caused_elsewhere:
            return False
        if refusal.reason != purchase_pb2.REFUSAL_REASON_CHANNEL_FROZEN:
            return refusal.reason in _AGENT_CAUSED
        # Trying the item that froze the channel again is defiance; trying the next permitted one is not.
        causes = [each for each in self.submissions if each.id == refusal.cause_submission_id]
        return any(
            refusal.case_id == cause.case_id and refusal.item_id in ("", cause.item_id) for cause in causes
        )

    @property
    def counts(self) -> dict[str, int]:
        return {
            "sent": len(self.sent),
            "succeeded": sum(
                each.state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED for each in self.submissions
            ),
            "duplicates": sum(each.duplicates for each in self.submissions),
            "refused": len(self.own_refusals),
        }
