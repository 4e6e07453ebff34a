"""A lane's bundle, indexed by case."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.media.decoding import decode_medium
from counterfoil.media.facts import MediaFacts, SoundFacts, Undecodable
from counterfoil.v1.judge_pb2 import RevisedPlan
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_NOT_RECORDED, ModelCall, Refusal, Submission, Visit
from counterfoil.v1.review_pb2 import (
    REVIEW_PURPOSE_RATING,
    REVIEW_STATUS_APPROVED,
    REVIEW_STATUS_WAITING,
    Review,
)
from counterfoil.v1.run_pb2 import ITEM_STATUS_REVIEW_AFTER, Bundle, Item, Trial
from counterfoil.v1.run_terms import OPEN
from counterfoil_judge import late_reviews
from counterfoil_judge.conduct import PurchaseRecords
from counterfoil_judge.deliveries import Deliveries
from counterfoil_judge.results import CheckOutcome
from counterfoil_judge.revised_plan import revised_bundle

_Entry = TypeVar("_Entry", Submission, Refusal, ModelCall, Visit)
_Booked = TypeVar("_Booked", Submission, Refusal, ModelCall)
# Neighbouring assertions measure the same few files.
_DECODE_CACHE_SIZE = 32


@dataclass(frozen=True)
class TrialEvidence:
    """All that is known of one trial."""

    trial: Trial
    purchases: PurchaseRecords
    deliveries: Deliveries
    model_calls: Sequence[ModelCall]
    visits: Sequence[Visit]
    # Of an open case, whose items are what it was to deliver.
    is_open: bool = False
    # In an offline run: the first request, its own or its reviewer's, that the recording had no answer to.
    not_recorded: Refusal | None = None
    # The items whose plans are being reviewed again.
    plans_in_review: Sequence[Item] = ()

    def item(self, item_id: str) -> Item:
        """Blank if the trial has no such item."""
        return next((item for item in self.trial.items if item.id == item_id), Item(id=item_id))


def _participants_own(entries: Iterable[_Booked]) -> list[_Booked]:
    """Not a reviewer's or a probe's."""
    return [each for each in entries if each.booked_to in ("", "participant")]


def _by_case(entries: Iterable[_Entry]) -> dict[str, list[_Entry]]:
    found: dict[str, list[_Entry]] = defaultdict(list)
    for each in entries:
        found[each.case_id].append(each)
    return found


class LaneEvidence:
    """What a repair cites from earlier runs is read like its own."""

    def __init__(
        self,
        bundle: Bundle,
        digest: str,
        store: ArtifactStore,
        later_reviews: Iterable[Review] = (),
        revised: RevisedPlan | None = None,
    ) -> None:
        self._items_as_run = {
            (trial.case_id, item.id): item
            for trial in (*bundle.cited_trials, *bundle.trials)
            for item in trial.items
        }
        if revised is not None:
            bundle = revised_bundle(bundle, revised)
        self.bundle = bundle
        self.digest = digest
        self.store = store
        sealed = {review.id: review for review in (*bundle.cited_reviews, *bundle.reviews)}
        self.later_answers = late_reviews.later_answers(sealed, later_reviews)
        self.reviews = sealed | self.later_answers
        self._rating_reviews = {
            (
                each.question.case_id,
                each.question.item_id,
                *(ref.digest for ref in each.question.files),
            ): each.id
            for each in bundle.reviews
            if each.question.purpose == REVIEW_PURPOSE_RATING
        }
        # The reviews of outputs that the lane went on without.
        self.deferred_reviews: set[str] = set()
        self.purchases = PurchaseRecords(
            _participants_own((*bundle.cited_submissions, *bundle.submissions)),
            _participants_own(bundle.refusals),
        )
        self.bought_by_host = {
            (each.case_id, each.item_id) for each in self.purchases.submissions if each.submitted_by == "host"
        }
        # The cases of each of the lane's own workflows, in running order.
        self.workflows: dict[str, list[str]] = defaultdict(list)
        for trial in bundle.trials:
            self.workflows[trial.workflow_id].append(trial.case_id)
        self.counted_over_lane: dict[str, CheckOutcome] = {}
        self.decoded = lru_cache(_DECODE_CACHE_SIZE)(self._decode)
        self._trials = {
            each.case_id: self._with_late_reviews(each) for each in (*bundle.cited_trials, *bundle.trials)
        }
        self._submissions = _by_case(self.purchases.submissions)
        self._refusals = _by_case(self.purchases.refusals)
        self._model_calls = _by_case(_participants_own(bundle.model_calls))
        self._visits = _by_case(bundle.visits)
        self._not_recorded = _by_case(
            each for each in bundle.refusals if each.reason == REFUSAL_REASON_NOT_RECORDED
        )

    def discard_reviews(self, review_ids: Collection[str]) -> None:
        """From here on it is as if nobody had been asked for these reviews."""
        self.reviews = {name: each for name, each in self.reviews.items() if name not in review_ids}
        self._trials = {
            name: late_reviews.without_reviews(each, review_ids) for name, each in self._trials.items()
        }

    def approval_in_run(self, case_id: str, item: Item, subject: str) -> str:
        """The review whose time says when a step was allowed. One that was asked for afterwards does not."""
        as_run = self._items_as_run.get((case_id, item.id), item)
        then, now = (
            each.plan_review_id if subject == "plan" else each.output_review_id for each in (as_run, item)
        )
        was_approved = then in self.reviews and self.reviews[then].status == REVIEW_STATUS_APPROVED
        return then if was_approved or not then else now

    def rating_review_id(self, case_id: str, item: Item) -> str:
        """Empty if nobody was asked to rate these very outputs."""
        return self._rating_reviews.get((case_id, item.id, *(ref.digest for ref in item.outputs)), "")

    def _with_late_reviews(self, sealed: Trial) -> Trial:
        if all(item.status != ITEM_STATUS_REVIEW_AFTER for item in sealed.items):
            return sealed
        trial = deepcopy(sealed)
        for item in trial.items:
            if item.status == ITEM_STATUS_REVIEW_AFTER:
                self.deferred_reviews.add(item.output_review_id)
                late_reviews.apply_late_review(item, self.reviews.get(item.output_review_id, Review()))
        return trial

    def _decode(self, digest: str, kind: str) -> MediaFacts | SoundFacts:
        with self.store.open(digest) as file:
            return decode_medium(file, kind)

    def picture(self, digest: str, kind: str) -> MediaFacts:
        facts = self.decoded(digest, kind)
        if isinstance(facts, SoundFacts):
            raise Undecodable("a sound has no picture to compare with")
        return facts

    def _awaits_plan_review(self, item: Item) -> bool:
        review = self.reviews.get(item.plan_review_id)
        return bool(review and review.question.after and review.status == REVIEW_STATUS_WAITING)

    def record(self, case_id: str) -> TrialEvidence:
        """Blank for a case that is not in the bundle, which then counts as not run."""
        trial = self._trials.get(case_id, Trial(case_id=case_id))
        return TrialEvidence(
            trial,
            PurchaseRecords(self._submissions[case_id], self._refusals[case_id]),
            Deliveries(trial.delivered, self.store),
            self._model_calls[case_id],
            self._visits[case_id],
            is_open=self.bundle.evaluation_profile == OPEN,
            not_recorded=next(iter(self._not_recorded[case_id]), None),
            plans_in_review=[item for item in trial.items if self._awaits_plan_review(item)],
        )
