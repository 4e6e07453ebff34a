"""What a command or a model hands in, and how it fails."""

from collections.abc import Collection, Iterable

from counterfoil.errors import CounterfoilError
from counterfoil.formats.rubric import Findings
from counterfoil.v1.review_pb2 import Answer, CriterionResult, Review, Reviewer


class ReviewerFailed(CounterfoilError):
    """There is no answer, which is never a rejection."""

    def __init__(self, why: str, *, final: bool = False, pause_seconds: float = 0) -> None:
        super().__init__(why)
        # Trying again cannot help.
        self.final = final
        self.pause_seconds = pause_seconds


def assigned_reviewer(review: Review) -> Reviewer:
    return next(each for each in review.question.reviewers if each.name == review.assigned_to)


def answer_from(review: Review, findings: Findings, asked: Collection[str], covered: Iterable[str]) -> Answer:
    if set(findings.criteria) != set(asked):
        raise ReviewerFailed(f"its answer must have these criteria and no others: {', '.join(asked)}")
    return Answer(
        reviewer=assigned_reviewer(review),
        file_digests=[ref.digest for ref in review.question.files],
        rubric_digest=review.question.rubric_digest,
        criteria=[
            CriterionResult(id=name, met=found.met, note=found.note)
            for name, found in findings.criteria.items()
            if found.met is not None
        ],
        covered=covered,
    )
