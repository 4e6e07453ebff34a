"""What a check may look at."""

from dataclasses import dataclass, field

from counterfoil.formats.case import Case
from counterfoil.formats.checks.base import address_of
from counterfoil.v1.review_pb2 import Review
from counterfoil.v1.run_pb2 import OWNER_HARNESS, Item
from counterfoil_judge.answer_key import AnswerKey
from counterfoil_judge.evidence import LaneEvidence, TrialEvidence
from counterfoil_judge.results import BLOCKED, CheckOutcome


@dataclass(frozen=True)
class CheckContext:
    lane: LaneEvidence
    key: AnswerKey
    case: Case
    record: TrialEvidence
    # What the checks have measured so far.
    facts: dict[str, str] = field(default_factory=dict)
    # The reviews on whose answers they have depended.
    review_ids: set[str] = field(default_factory=set)

    def locate(self, name: str) -> tuple[TrialEvidence, Item]:
        """An item anywhere in the lane, with its trial."""
        case_id, item_id = address_of(name, self.record.trial.case_id)
        record = self.lane.record(case_id)
        item = record.item(item_id)
        if item.output_review_id in self.lane.deferred_reviews:
            self.review_ids.add(item.output_review_id)
        return record, item

    def review(self, review_id: str) -> Review:
        """Blank if none was asked for."""
        self.review_ids.add(review_id)
        return self.lane.reviews.get(review_id, Review())


def unrecorded_input(name: str) -> CheckOutcome:
    return CheckOutcome(BLOCKED, f"the trial has no input {name}", owner=OWNER_HARNESS, code="input_missing")
