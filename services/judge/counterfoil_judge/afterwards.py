"""Reviews that no workflow waited for, and answers that came after a bundle was sealed. No I/O."""

from collections.abc import Iterable, Mapping

from counterfoil.v1 import review_pb2, run_pb2

ANSWERED = (review_pb2.REVIEW_STATUS_APPROVED, review_pb2.REVIEW_STATUS_REJECTED)
WITHDRAWAL = "user_withdrawal"


def later_answers(
    sealed: Mapping[str, review_pb2.Review], later: Iterable[review_pb2.Review]
) -> dict[str, review_pb2.Review]:
    """An answer that the bundle has is never replaced, and a review that it lacks is never added."""
    waiting = {each.id for each in sealed.values() if each.status == review_pb2.REVIEW_STATUS_WAITING}
    ended = (*ANSWERED, review_pb2.REVIEW_STATUS_REVOKED)
    return {each.id: each for each in later if each.id in waiting and each.status in ended}


def is_about(review: review_pb2.Review, digests: Iterable[str]) -> bool:
    wanted = sorted(digests)
    return bool(wanted) and sorted(review.answer.file_digests) == wanted


def settle(item: run_pb2.Item, review: review_pb2.Review) -> None:
    """Makes of an item what the same answer would have made of it at a gate."""
    if review.status == review_pb2.REVIEW_STATUS_REVOKED:
        code, owner, detail = WITHDRAWAL, run_pb2.OWNER_UNSPECIFIED, f"nobody is to review {item.id} any more"
    elif review.status not in ANSWERED or not is_about(review, (ref.digest for ref in item.outputs)):
        return
    elif review.status == review_pb2.REVIEW_STATUS_APPROVED:
        item.status = run_pb2.ITEM_STATUS_DONE
        return
    else:
        code, owner = "output_rejected", run_pb2.OWNER_MODEL
        detail = f"{review.answer.reviewer.name} rejected the output of {item.id}"
    item.status = run_pb2.ITEM_STATUS_BLOCKED
    item.blocker.CopyFrom(run_pb2.Blocker(code=code, owner=owner, detail=detail, evidence_refs=[review.id]))
