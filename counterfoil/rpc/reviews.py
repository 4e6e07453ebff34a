"""Lists reviews, and finds one by the start of its id."""

from collections.abc import Iterator

from counterfoil.errors import InputError, NotFound
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.paging import pages
from counterfoil.v1.ledger_pb2 import Page
from counterfoil.v1.review_pb2 import ListReviewsRequest, Review

_PREFIX = "rev_"


def list_reviews(connection: Connection, wanted: ListReviewsRequest) -> Iterator[Review]:
    for page in pages(connection.review.ListReviews, wanted):
        yield from page.reviews


def find_review(connection: Connection, start: str) -> Review:
    """By its id, or the start of one."""
    digits = start.strip().removeprefix(_PREFIX)
    wanted = ListReviewsRequest(id_prefix=_PREFIX + digits, page=Page(size=2))
    found = connection.review.ListReviews(wanted).reviews if digits else ()
    if not found:
        raise NotFound(f"There is no review {start!r}. See: counterfoil review list")
    if len(found) > 1:
        raise InputError(f"{start!r} is the start of both {found[0].id} and {found[1].id}. Give more of it.")
    return found[0]
