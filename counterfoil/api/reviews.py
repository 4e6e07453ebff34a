"""What a person does with reviews: lists them, opens them and answers them."""

import builtins
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from counterfoil.api.connector import Connector
from counterfoil.api.run_reference import RunRef, run_id_of
from counterfoil.errors import CounterfoilError, InputError
from counterfoil.identity import person_name, record_to_dict
from counterfoil.money import AmountLike
from counterfoil.reports.ledger_rows import Row
from counterfoil.reports.reviews import format_finding
from counterfoil.rpc.reviews import find_review, list_reviews
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.names import word_of
from counterfoil.v1.review_pb2 import (
    REVIEW_PURPOSE_SPOT_CHECK,
    REVIEW_STATUS_REVOKED,
    REVIEW_STATUS_WAITING,
    REVIEWER_KIND_MEASUREMENT,
    REVIEWER_KIND_MODEL,
    REVIEWER_KIND_PERSON,
    Answer,
    CriterionResult,
    DecideRequest,
    Exhibit,
    ListReviewsRequest,
    Playback,
    Review,
    Reviewer,
    ReviewerKind,
    ReviewPurpose,
    ReviewStatus,
    ReviewSubject,
)
from counterfoil.worker.rejudge import rejudge_after_review
from counterfoil.worker.run_folders import EXPORT_NEEDS, local_folder, own_run

if TYPE_CHECKING:
    from counterfoil.api.second_reviews import AgreementResult, ReviewAgainResult

_ACTIONS = {
    "text_read": "read all of the text",
    "image_seen": "look at the whole image",
    "video_played": "play the video through",
    "audio_heard": "listen to all of its sound",
}


class Reviews:
    """Wherever a review's id is asked for, the start of one will do."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def list(
        self, *, run: RunRef | None = None, answered: bool = False, limit: int | None = None
    ) -> builtins.list[Row]:
        """Those that wait, oldest first. With `answered`, all of them, newest first."""
        wanted = ListReviewsRequest(only_waiting=not answered, newest_first=answered)
        needs = ["review", "dispatcher"] if run else ["review"]
        with self._connector.connect(*needs) as connection:
            if run:
                name = run_id_of(run)
                # A run of another home is known here only by its folder.
                is_foreign = own_run(connection, name) is None and local_folder(
                    connection.home, os.fspath(run)
                )
                wanted.run_id = name if is_foreign else connection.get_run(name).run_id
            return [review_row(each) for each in islice(list_reviews(connection, wanted), limit)]

    def show(self, review_id: str, *, to: str | os.PathLike[str] | None = None) -> Row:
        """Writes its `files` and `inputs` into a folder under `to`, by default in the home."""
        with self._connector.connect("review", "dispatcher") as connection:
            review = find_review(connection, review_id)
            question, folder = (
                review.question,
                Path(to or connection.home.root / "reviews").resolve() / review.id,
            )
            refs = [
                ArtifactRef(relative_path=ref.relative_path, digest=ref.digest, size=ref.size)
                for ref in (*question.files, *question.inputs)
            ]
            connection.artifacts.write_out(refs, folder)
        measured = {each.digest: _describe(each) for each in review.exhibits}
        return review_row(review) | {
            "brief": question.brief,
            "files": [folder / ref.relative_path for ref in question.files],
            "inputs": [folder / ref.relative_path for ref in question.inputs],
            "measured": {str(folder / ref.relative_path): measured.get(ref.digest) or None for ref in refs},
            "cover": needed_coverage(review),
        }

    def approve(
        self, review_id: str, *, covered: Sequence[str] = (), note: str = "", by: str | None = None
    ) -> Row:
        """Finds every open criterion met. `covered` is what you took in whole, such as image_seen."""
        review, flags = self._unanswered(review_id), self._connector.target.flags
        _require_approval(review, flags)
        if missing := [each for each in needed_coverage(review) if each not in covered]:
            needed = ",".join(needed_coverage(review))
            raise InputError(
                f"To approve {review.id}, {coverage_actions(missing)}, and say that you did.\n"
                f"Open it with: counterfoil review show {review.id}{flags}\n"
                f"Then: counterfoil review approve {review.id} --covered {needed}{flags}"
            )
        findings = {each.id: True for each in review.open_criteria}
        return self.answer(review.id, findings, note=note, covered=covered, by=by)

    def reject(
        self,
        review_id: str,
        *,
        reason: str,
        criteria: Sequence[str] = (),
        covered: Sequence[str] = (),
        by: str | None = None,
    ) -> Row:
        """Finds `criteria` not met. They need not be named if only one is open."""
        if not reason.strip():
            raise InputError("--reason is empty. Say what is wrong.")
        review = self._unanswered(review_id)
        _require_approval(review, self._connector.target.flags)
        still_open = [each.id for each in review.open_criteria]
        if not criteria and len(still_open) == 1:
            criteria = still_open
        if not criteria or not set(criteria) <= set(still_open):
            raise InputError(f"Say with --criterion which is not met, of: {', '.join(still_open)}.")
        # A spot check has an answer to each criterion, so those that are not named are met.
        findings = dict.fromkeys(still_open if review.question.purpose else (), True) | dict.fromkeys(
            criteria, False
        )
        return self.answer(review.id, findings, note=reason, covered=covered, by=by)

    def answer(
        self,
        review_id: str,
        findings: Mapping[str, bool | float],
        *,
        note: str = "",
        covered: Iterable[str] = (),
        playback: Iterable[Playback] = (),
        by: str | None = None,
    ) -> Row:
        """Says of each named criterion whether it is met, or gives its rating.

        `new_judgment` numbers one that follows.
        """
        name = person_name(by)
        with self._connector.connect("review") as connection:
            review = find_review(connection, review_id)
            answer = Answer(
                reviewer=Reviewer(name=name, kind=REVIEWER_KIND_PERSON, identity=f"person:{name}"),
                file_digests=[ref.digest for ref in review.question.files],
                rubric_digest=review.question.rubric_digest,
                criteria=[_result(each, found, note) for each, found in findings.items()],
                covered=covered,
                playback=playback,
            )
            review = connection.review.Decide(DecideRequest(review_id=review.id, answer=answer)).review
        counts = review.question.after and review.question.purpose != REVIEW_PURPOSE_SPOT_CHECK
        judgment = self._judge_again(review.question.run_id) if counts else None
        return review_row(review) | {"new_judgment": judgment}

    def rate(
        self,
        review_id: str,
        ratings: float | Mapping[str, float],
        *,
        covered: Sequence[str] = (),
        note: str = "",
        by: str | None = None,
    ) -> Row:
        """Gives every open rating, by name. If only one is open, a number will do."""
        review, flags = self._unanswered(review_id), self._connector.target.flags
        still_open = [each.id for each in review.open_criteria]
        if not all(each.scale for each in review.open_criteria):
            raise InputError(
                f"{review.id} asks for no rating. See: counterfoil review show {review.id}{flags}"
            )
        if not isinstance(ratings, Mapping):
            ratings = {still_open[0]: ratings}
        if set(ratings) != set(still_open):
            raise InputError(
                f"Give each of its ratings, as in: {' '.join(f'{name}=N' for name in still_open)}"
            )
        if missing := [each for each in needed_coverage(review) if each not in covered]:
            raise InputError(
                f"To rate {review.id}, {coverage_actions(missing)}, and say that you did, "
                f"with: --covered {','.join(needed_coverage(review))}"
            )
        return self.answer(review.id, ratings, note=note, covered=covered, by=by)

    def again(
        self,
        run: str | os.PathLike[str],
        *,
        suite: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        budget: AmountLike | None = None,
        by: str | None = None,
    ) -> "ReviewAgainResult":
        """Today's checks, rubrics and reviewers on a run's stored outputs, as a new judgment.

        Models may spend `budget`, or else what the run has left.
        """
        # It brings in all that runs an evaluation, which answering a review does not need.
        from counterfoil.api.second_reviews import review_run_again

        return review_run_again(self._connector, os.fspath(run), suite, budget, by)

    def agreement(self, run: str | os.PathLike[str], *, sample: int | None = None) -> "AgreementResult":
        """How often people agree with the run's models. `sample` first queues that many outputs for them."""
        from counterfoil.api.second_reviews import agreement_on_run

        return agreement_on_run(self._connector, os.fspath(run), sample)

    def _unanswered(self, review_id: str) -> Review:
        with self._connector.connect("review") as connection:
            review = find_review(connection, review_id)
        if review.status != REVIEW_STATUS_WAITING:
            raise InputError(f"{review.id} was already {_status_text(review)}. An answer is final.")
        if not review.open_criteria:
            raise InputError(f"The files of {review.id} are still being measured. Try again in a moment.")
        return review

    def _judge_again(self, run_id: str) -> int | None:
        """None unless a sealed run was waiting for the answer."""
        try:
            with self._connector.connect(*EXPORT_NEEDS, "review") as connection:
                judged = rejudge_after_review(connection, run_id)
        except CounterfoilError as error:
            self._connector.listener.on_warning(
                f"The answer is kept, but the run was not judged again: {error}\n"
                f"Judge it with: counterfoil rejudge {run_id}{self._connector.target.flags}"
            )
            return None
        return judged.number if judged else None


def _result(criterion_id: str, found: bool | float, note: str) -> CriterionResult:
    if isinstance(found, bool):
        return CriterionResult(id=criterion_id, met=found, note=note)
    if not isinstance(found, int | float):
        raise InputError(f"{criterion_id} takes True, False or a rating. It was {found!r}.")
    return CriterionResult(id=criterion_id, rating=found, note=note)


def _require_approval(review: Review, flags: str) -> None:
    if any(each.scale for each in review.open_criteria):
        raise InputError(
            f"{review.id} asks for a rating. Give it with: counterfoil review rate {review.id} N{flags}"
        )


def needed_coverage(review: Review) -> list[str]:
    return sorted({need for each in review.open_criteria for need in each.needs})


def coverage_actions(coverage: Sequence[str]) -> str:
    return " and ".join(action for word, action in _ACTIONS.items() if word in coverage)


def _describe(exhibit: Exhibit) -> str:
    if exhibit.problem or not exhibit.width:
        return exhibit.problem
    motion = f", {exhibit.seconds:g} s, {'with sound' if exhibit.audio else 'silent'}"
    return f"{exhibit.width}x{exhibit.height}{motion if exhibit.HasField('seconds') else ''}"


def _reviewer_text(review: Review, name: str, kind: int) -> str:
    if kind == REVIEWER_KIND_MEASUREMENT:
        return "measurement"
    marks = ["a model"] if kind == REVIEWER_KIND_MODEL else []
    if any(
        each.reviewer.stand_in and each.reviewer.name == name for each in (review.answer, *review.answers)
    ):
        marks.append("a stand-in")
    return f"{name} ({', '.join(marks)})" if marks else name


def _status_text(review: Review) -> str:
    if review.status == REVIEW_STATUS_WAITING:
        return "waits for " + ("a person" if review.needs_person else review.assigned_to or "measurement")
    if review.status == REVIEW_STATUS_REVOKED:
        return "revoked"
    reviewer = review.answer.reviewer
    return f"{word_of(ReviewStatus, review.status)} by {_reviewer_text(review, reviewer.name, reviewer.kind)}"


def _finding_row(review: Review, result: CriterionResult) -> Row:
    return record_to_dict(result) | {
        "rating": result.rating if result.HasField("rating") else None,
        "met": None if result.HasField("rating") else result.met,
        "text": format_finding(result),
        "decided_by_kind": word_of(ReviewerKind, result.decided_by_kind),
        "decided_by_text": _reviewer_text(review, result.decided_by, result.decided_by_kind),
    }


def review_row(review: Review) -> Row:
    """Whose work it is stays hidden for as long as it waits."""
    question, waiting = review.question, review.status == REVIEW_STATUS_WAITING
    reviewer, answered = review.answer.reviewer, review.HasField("answer")
    return {
        "id": review.id,
        "run_id": question.run_id,
        "agent_id": None if waiting else question.agent_id,
        "repetition": question.repetition,
        "case_id": question.case_id,
        "item_id": question.item_id,
        "subject": word_of(ReviewSubject, question.subject),
        "kind": question.kind,
        "purpose": word_of(ReviewPurpose, question.purpose) or "approval",
        "timing": "after" if question.after else "gate",
        "rubric_id": question.rubric_id,
        "rubric_digest": question.rubric_digest,
        "file_digests": [ref.digest for ref in question.files],
        "status": word_of(ReviewStatus, review.status),
        "status_text": _status_text(review),
        "needs_person": review.needs_person,
        "assigned_to": review.assigned_to or None,
        "failure": review.failure or None,
        "open_criteria": [
            {"id": each.id, "text": each.text, "needs": list(each.needs), "scale": each.scale or None}
            for each in review.open_criteria
            if waiting
        ],
        "findings": [_finding_row(review, each) for each in review.answer.criteria or review.decided],
        "reviewer": reviewer.name or None,
        "reviewer_kind": word_of(ReviewerKind, reviewer.kind),
        "stand_in": reviewer.stand_in if answered else None,
        "covered": list(review.answer.covered) if answered else None,
        "rejected_in": review.rejected_in or None,
        "why_revoked": review.why_revoked or None,
        "requested_at": review.requested_at.ToJsonString(),
        "decided_at": None if waiting else review.decided_at.ToJsonString(),
    }
