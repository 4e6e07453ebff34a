"""When an answer counts, what it decides, and whose turn is next."""

from collections.abc import Iterable
from copy import deepcopy

from counterfoil import clock, tenancy
from counterfoil.errors import Conflict, InputError
from counterfoil.formats.rubric import FRAMES_SEEN, MAX_NOTE
from counterfoil.suites.review_routing import can_rate, criteria_for, eligible, missed_by, wording_of
from counterfoil.v1 import review_pb2
from counterfoil.v1.names import word_of
from counterfoil_review.coverage import covered_by
from counterfoil_review.measured_criteria import Examination

# After this many failures in a row of one reviewer, a person is needed.
MAX_FAILURES = 3

_MEASUREMENT = review_pb2.Reviewer(
    name="measurement", kind=review_pb2.REVIEWER_KIND_MEASUREMENT, identity="counterfoil"
)


def is_waiting(review: review_pb2.Review) -> bool:
    return review.status == review_pb2.REVIEW_STATUS_WAITING


def is_unexamined(review: review_pb2.Review) -> bool:
    return is_waiting(review) and not review.assigned_to and not review.needs_person


def _digests(review: review_pb2.Review) -> list[str]:
    return [ref.digest for ref in review.question.files]


def _end(review: review_pb2.Review, status: review_pb2.ReviewStatus.ValueType) -> None:
    review.status, review.assigned_to, review.needs_person = status, "", False
    review.decided_at.CopyFrom(clock.stamp())


def _is_author(reviewer: review_pb2.Reviewer, question: review_pb2.Question) -> bool:
    same_name = reviewer.name.strip().casefold() == question.agent_id.casefold()
    return same_name or question.author_identity in (reviewer.identity, *reviewer.twins)


def _hand_to_person(review: review_pb2.Review) -> None:
    if review.question.skip_person:
        revoke(review, "its trial has failed another check")
    else:
        review.assigned_to, review.needs_person = "", True


def _assign_next_reviewer(review: review_pb2.Review) -> None:
    question = review.question
    for reviewer in eligible(question.reviewers, question.rubric_id, question.author_identity):
        if not _is_author(reviewer, question) and criteria_for(review, reviewer):
            review.assigned_to, review.needs_person = reviewer.name, False
            return
    _hand_to_person(review)


def _record(
    review: review_pb2.Review, answer: review_pb2.Answer, counted: Iterable[review_pb2.CriterionResult]
) -> None:
    """Ends the review if that settles it."""
    review.answers.append(answer)
    review.failure, review.failures = "", 0
    for result in counted:
        review.decided.append(result)
        review.decided[-1].decided_by = answer.reviewer.name
        review.decided[-1].decided_by_kind = answer.reviewer.kind
    decided = {result.id for result in review.decided}
    still_open = [each for each in review.open_criteria if each.id not in decided]
    del review.open_criteria[:]
    review.open_criteria.extend(still_open)
    is_approval = not review.question.purpose
    is_rejected = is_approval and not all(result.met for result in review.decided)
    if still_open and not is_rejected:
        return
    review.answer.CopyFrom(answer)
    del review.answer.criteria[:]
    review.answer.criteria.extend(review.decided)
    if is_rejected:
        _end(review, review_pb2.REVIEW_STATUS_REJECTED)
    else:
        _end(review, review_pb2.REVIEW_STATUS_APPROVED if is_approval else review_pb2.REVIEW_STATUS_ANSWERED)


def _take(review: review_pb2.Review, answer: review_pb2.Answer) -> None:
    asked = {each.id: each for each in review.open_criteria}
    _record(review, answer, [each for each in answer.criteria if _counts(each, asked[each.id], answer)])


def _carry_over(review: review_pb2.Review, earlier: review_pb2.Answer) -> None:
    """Takes what it says of the criteria that are open here in the same words."""
    if sorted(earlier.file_digests) != sorted(_digests(review)):
        return
    earlier_ids = {wording_of(each): each.id for each in earlier.asked}
    found = {each.id: each for each in earlier.criteria}
    answer = deepcopy(earlier)
    del answer.asked[:], answer.criteria[:]
    # It may have been carried over before, and so be here in two forms.
    taken = {
        each.id for other in review.answers if other.reviewer == earlier.reviewer for each in other.asked
    }
    answer.asked.extend(
        each for each in review.open_criteria if wording_of(each) in earlier_ids and each.id not in taken
    )
    for criterion in answer.asked:
        if result := found.get(earlier_ids[wording_of(criterion)]):
            answer.criteria.append(result)
            answer.criteria[-1].id = criterion.id
    if answer.asked:
        _take(review, answer)


def apply_examination(review: review_pb2.Review, found: Examination) -> None:
    """Measurements cannot approve, since every rubric has a judged criterion that they leave open."""
    review.exhibits.extend(found.exhibits)
    review.open_criteria.extend(found.open_criteria)
    if found.measured:
        answer = review_pb2.Answer(
            reviewer=_MEASUREMENT,
            file_digests=_digests(review),
            rubric_digest=review.question.rubric_digest,
            criteria=found.measured,
        )
        _record(review, answer, found.measured)
    if review.question.purpose and any(each.undecodable for each in found.exhibits):
        revoke(review, "its file does not decode")
    for earlier in review.question.earlier_answers:
        if is_waiting(review):
            _carry_over(review, earlier)
    if found.failure and is_waiting(review):
        review.failure = found.failure
        _hand_to_person(review)
    elif is_waiting(review):
        _assign_next_reviewer(review)


def _check_reviewer(review: review_pb2.Review, reviewer: review_pb2.Reviewer) -> None:
    question = review.question
    if not reviewer.name.strip() or not reviewer.identity:
        raise InputError(f"The answer to {review.id} does not say who gave it.")
    if _is_author(reviewer, question):
        # Saying why would tell a blind reviewer whose work it is.
        raise Conflict(f'"{reviewer.name}" cannot answer {review.id}. Leave it to another reviewer.')
    if reviewer.kind == review_pb2.REVIEWER_KIND_PERSON:
        if reviewer.stand_in:
            raise InputError("Only a reviewer that counterfoil.yaml declares so is a stand-in.")
    elif reviewer not in question.reviewers:
        raise Conflict(f'"{reviewer.name}" is not a reviewer as the run of {review.id} froze them.')
    elif reviewer.name != review.assigned_to:
        raise Conflict(f'It is not the turn of "{reviewer.name}" to answer {review.id}.')


def _check_ratings(review: review_pb2.Review, answer: review_pb2.Answer) -> None:
    scales = {each.id: each.scale for each in review.open_criteria}
    for result in answer.criteria:
        scale = scales[result.id]
        if scale and not (result.HasField("rating") and 1 <= result.rating <= scale):
            raise InputError(f"In {review.id}, {result.id} takes a rating from 1 to {scale}.")
        if result.HasField("rating") and not scale:
            raise InputError(f"In {review.id}, {result.id} is met or not, and takes no rating.")


def _check_answer(review: review_pb2.Review, answer: review_pb2.Answer) -> None:
    if sorted(answer.file_digests) != sorted(_digests(review)):
        raise Conflict(f"The answer to {review.id} is about other bytes than the question.")
    if answer.rubric_digest != review.question.rubric_digest:
        raise Conflict(f"The answer to {review.id} follows another rubric than the frozen one.")
    still_open, given = [each.id for each in review.open_criteria], [each.id for each in answer.criteria]
    if len(set(given)) < len(given) or not set(given) <= set(still_open):
        raise InputError(f"The answer to {review.id} may decide only, once each: {', '.join(still_open)}.")
    if any(len(each.note) > MAX_NOTE for each in answer.criteria):
        raise InputError(f"A note may have at most {MAX_NOTE:,} characters.")
    _check_ratings(review, answer)
    is_rejection = not review.question.purpose and not all(each.met for each in answer.criteria)
    if answer.reviewer.kind != review_pb2.REVIEWER_KIND_PERSON or is_rejection:
        return
    verb = "answer" if review.question.purpose else "approve"
    if len(given) < len(still_open):
        raise InputError(f"To {verb} {review.id}, decide all of: {', '.join(still_open)}.")
    needed = {need for each in review.open_criteria for need in each.needs}
    if uncovered := sorted(needed - set(answer.covered)):
        raise Conflict(f"To {verb} {review.id}, the review must cover: {', '.join(uncovered)}.")


def _counts(
    result: review_pb2.CriterionResult, criterion: review_pb2.OpenCriterion, answer: review_pb2.Answer
) -> bool:
    missing = missed_by(answer, criterion)
    if criterion.scale:
        # A part of a video can measure it or fail it. To pass it, somebody must take in the whole.
        would_pass = criterion.HasField("at_least") and result.rating >= criterion.at_least
        return can_rate(answer, criterion) and not (missing and would_pass)
    if result.met:
        return not missing
    # A person or a probe can find a fault without taking in everything. A model that finds one in
    # what it was never shown has made it up.
    if answer.reviewer.kind != review_pb2.REVIEWER_KIND_MODEL:
        return True
    return not missing or (missing == {"video_played"} and FRAMES_SEEN in answer.covered)


def _as_given(answer: review_pb2.Answer) -> review_pb2.Answer:
    given = deepcopy(answer)
    given.ClearField("asked")
    return given


def apply_answer(review: review_pb2.Review, given: review_pb2.Answer) -> None:
    """An answer that does not count raises. One that was taken before changes nothing."""
    answer = _as_given(given)
    answer.covered[:] = covered_by(given, review.exhibits)
    if any(answer == _as_given(each) for each in review.answers):
        return
    if review.status == review_pb2.REVIEW_STATUS_REVOKED:
        raise Conflict(f"{review.id} needs no answer any more: {review.why_revoked}")
    if not is_waiting(review):
        result = word_of(review_pb2.ReviewStatus, review.status)
        raise Conflict(f'{review.id} was already {result}, by "{review.answer.reviewer.name}".')
    _check_reviewer(review, answer.reviewer)
    _check_answer(review, answer)
    answer.asked.extend(review.open_criteria)
    _take(review, answer)
    if is_waiting(review):
        _assign_next_reviewer(review)


def apply_failure(review: review_pb2.Review, report: review_pb2.ReportFailureRequest) -> None:
    """It never falls to the next reviewer: a stand-in must not pass what a real one could not look at."""
    if review.assigned_to and report.reviewer == review.assigned_to and report.ordinal > review.failures:
        review.failure, review.failures = report.failure[:MAX_NOTE], report.ordinal
        if report.final or review.failures >= MAX_FAILURES:
            _hand_to_person(review)


def revoke(review: review_pb2.Review, why: str) -> None:
    review.why_revoked = why
    _end(review, review_pb2.REVIEW_STATUS_REVOKED)


def originals_of(question: review_pb2.Question) -> list[str]:
    """The marks by which a staged case's output is known again, anywhere in its project, under any rubric.

    An original is one participant's: what was said of another's work never decides its trial. The
    participant is known by its name and by its identity, so changing just one of them clears nothing.
    """
    owners = (f"name:{question.agent_id}", f"identity:{question.author_identity}")
    is_original = question.subject == review_pb2.REVIEW_SUBJECT_OUTPUT and not question.open_case
    files = question.files if is_original and not question.purpose else ()
    return sorted(
        {tenancy.qualified(f"{ref.digest} {owner}", question.project) for ref in files for owner in owners}
    )


def repeat_rejection(review: review_pb2.Review, earlier: review_pb2.Review) -> None:
    """Rejects what was rejected before, in the words that were used then."""
    review.rejected_in = earlier.id
    review.answer.CopyFrom(
        review_pb2.Answer(
            reviewer=earlier.answer.reviewer,
            file_digests=_digests(review),
            rubric_digest=earlier.answer.rubric_digest,
            criteria=[each for each in earlier.answer.criteria if not each.met],
            covered=earlier.answer.covered,
        )
    )
    for each in review.answer.criteria:
        each.note = f"These very bytes were rejected in {earlier.id}. {each.note}".strip()
    _end(review, review_pb2.REVIEW_STATUS_REJECTED)
