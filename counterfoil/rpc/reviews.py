"""What a person does with reviews: finds them, opens them and answers them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from counterfoil.errors import InputError, NotFound
from counterfoil.identity import record_to_dict
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.ledger import pages
from counterfoil.v1 import review_pb2 as pb
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.ledger_pb2 import Page
from counterfoil.v1.names import word_of

_PREFIX = "rev_"


def each_review(connection: Connection, wanted: pb.ListReviewsRequest) -> Iterator[pb.Review]:
    for page in pages(connection.review.ListReviews, wanted):
        yield from page.reviews


def find_review(connection: Connection, start: str) -> pb.Review:
    """By its id, or the start of one."""
    digits = start.strip().removeprefix(_PREFIX)
    wanted = pb.ListReviewsRequest(id_prefix=_PREFIX + digits, page=Page(size=2))
    found = connection.review.ListReviews(wanted).reviews if digits else ()
    if not found:
        raise NotFound(f"There is no review {start!r}. See: counterfoil review list")
    if len(found) > 1:
        raise InputError(f"{start!r} is the start of both {found[0].id} and {found[1].id}. Give more of it.")
    return found[0]


def write_out(connection: Connection, review: pb.Review, folder: Path) -> dict[str, Path]:
    """Where each file and input now is, by its relative path. None of them can be run."""
    refs = [
        ArtifactRef(relative_path=ref.relative_path, digest=ref.digest, size=ref.size)
        for ref in (*review.question.files, *review.question.inputs)
    ]
    connection.artifacts.write_out(refs, folder)
    return {ref.relative_path: folder / ref.relative_path for ref in refs}


def needed_coverage(review: pb.Review) -> list[str]:
    return sorted({need for each in review.open_criteria for need in each.needs})


def answer_as_person(
    connection: Connection,
    review: pb.Review,
    name: str,
    findings: Mapping[str, bool],
    *,
    note: str = "",
    covered: Iterable[str] = (),
    playback: Iterable[pb.Playback] = (),
) -> pb.Review:
    """`review` is as the person was shown it, so the answer is bound to those bytes and that rubric."""
    answer = pb.Answer(
        reviewer=pb.Reviewer(name=name, kind=pb.REVIEWER_KIND_PERSON, identity=f"person:{name}"),
        file_digests=[ref.digest for ref in review.question.files],
        rubric_digest=review.question.rubric_digest,
        criteria=[pb.CriterionResult(id=each, met=met, note=note) for each, met in findings.items()],
        covered=covered,
        playback=playback,
    )
    return connection.review.Decide(pb.DecideRequest(review_id=review.id, answer=answer)).review


def waits_for(review: pb.Review) -> str | None:
    if review.status != pb.REVIEW_STATUS_WAITING:
        return None
    return "a person" if review.needs_person else review.assigned_to or "measurement"


def _finding_row(result: pb.CriterionResult) -> dict[str, Any]:
    return record_to_dict(result) | {"decided_by_kind": word_of(pb.ReviewerKind, result.decided_by_kind)}


def review_row(review: pb.Review) -> dict[str, Any]:
    """Whose work it is stays hidden for as long as it waits."""
    question, waiting = review.question, review.status == pb.REVIEW_STATUS_WAITING
    reviewer, answered = review.answer.reviewer, review.HasField("answer")
    return {
        "id": review.id,
        "run_id": question.run_id,
        "agent_id": None if waiting else question.agent_id,
        "repetition": question.repetition,
        "case_id": question.case_id,
        "item_id": question.item_id,
        "subject": word_of(pb.ReviewSubject, question.subject),
        "kind": question.kind,
        "timing": "after" if question.after else "gate",
        "rubric_id": question.rubric_id,
        "rubric_digest": question.rubric_digest,
        "file_digests": [ref.digest for ref in question.files],
        "status": word_of(pb.ReviewStatus, review.status),
        "needs_person": review.needs_person,
        "assigned_to": review.assigned_to or None,
        "failure": review.failure or None,
        "open_criteria": [record_to_dict(each) for each in review.open_criteria if waiting],
        "findings": [_finding_row(each) for each in review.answer.criteria or review.decided],
        "reviewer": reviewer.name or None,
        "reviewer_kind": word_of(pb.ReviewerKind, reviewer.kind),
        "stand_in": reviewer.stand_in if answered else None,
        "covered": list(review.answer.covered) if answered else None,
        "rejected_in": review.rejected_in or None,
        "why_revoked": review.why_revoked or None,
        "requested_at": review.requested_at.ToJsonString(),
        "decided_at": None if waiting else review.decided_at.ToJsonString(),
    }
