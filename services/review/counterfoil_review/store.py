"""The review service's tables."""

import time
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from counterfoil.errors import NotFound
from counterfoil.serving.db.paging import first_rows, page_of
from counterfoil.serving.db.projects import project_column, visible
from counterfoil.telemetry import Reading
from counterfoil.v1 import review_pb2
from counterfoil.v1.ledger_pb2 import Page

metadata = sa.MetaData()

reviews = sa.Table(
    "reviews",
    metadata,
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("agent_id", sa.Text, nullable=False),
    sa.Column("repetition", sa.Integer, nullable=False),
    sa.Column("case_id", sa.Text, nullable=False),
    sa.Column("waiting", sa.Boolean, nullable=False),
    sa.Column("needs_person", sa.Boolean, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    # The key of whoever has the task of announcing it.
    sa.Column("announcement", sa.Text),
    project_column(),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("reviews_by_run", "run_id", "sequence"),
    sa.Index("reviews_by_lane", "run_id", "agent_id", "repetition", "sequence"),
    sa.Index("reviews_by_trial", "run_id", "agent_id", "repetition", "case_id", "sequence"),
    sa.Index("reviews_waiting", "waiting", "sequence"),
    sa.Index("reviews_needing_person", "needs_person", "sequence"),
    sa.Index("reviews_by_revision", "revision"),
    sa.Index("reviews_by_run_and_revision", "run_id", "revision"),
)

# The originals of each review that waits, or that was the first to reject them.
originals = sa.Table(
    "originals",
    metadata,
    sa.Column("mark", sa.Text, primary_key=True),
    sa.Column("review_id", sa.Text, primary_key=True),
)


def _read(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[review_pb2.Review]:
    query = sa.select(reviews.c.record).where(*where, visible(reviews)).order_by(reviews.c.sequence)
    return [review_pb2.Review.FromString(record) for record in connection.scalars(query)]


def find(connection: sa.Connection, review_id: str) -> review_pb2.Review | None:
    return next(iter(_read(connection, reviews.c.id == review_id)), None)


def get(connection: sa.Connection, review_id: str) -> review_pb2.Review:
    review = find(connection, review_id)
    if review is None:
        raise NotFound(f"There is no review {review_id}. See: counterfoil review list")
    return review


def _revised(connection: sa.Connection, review: review_pb2.Review) -> dict[str, object]:
    # There is one writer at a time, so revisions become visible in their order.
    review.revision = (connection.scalar(sa.select(sa.func.max(reviews.c.revision))) or 0) + 1
    return {
        "waiting": review.status == review_pb2.REVIEW_STATUS_WAITING,
        "needs_person": review.needs_person,
        "revision": review.revision,
        "record": review.SerializeToString(),
    }


def add(connection: sa.Connection, review: review_pb2.Review) -> None:
    question = review.question
    trial = {
        name: getattr(question, name) for name in ("run_id", "agent_id", "repetition", "case_id", "project")
    }
    connection.execute(reviews.insert().values(id=review.id, **trial, **_revised(connection, review)))


def save(connection: sa.Connection, review: review_pb2.Review) -> None:
    connection.execute(reviews.update().where(reviews.c.id == review.id).values(_revised(connection, review)))


def add_originals(connection: sa.Connection, marks: Sequence[str], review_id: str) -> None:
    if marks:
        connection.execute(originals.insert(), [{"mark": mark, "review_id": review_id} for mark in marks])


def drop_originals(connection: sa.Connection, marks: Sequence[str], review_id: str) -> None:
    connection.execute(
        originals.delete().where(originals.c.mark.in_(marks), originals.c.review_id == review_id)
    )


def reviews_of_originals(connection: sa.Connection, marks: Sequence[str]) -> list[review_pb2.Review]:
    """The reviews that wait on any of these originals, or have rejected one."""
    ids = sa.select(originals.c.review_id).where(originals.c.mark.in_(marks))
    return _read(connection, reviews.c.id.in_(ids))


def waiting_of(connection: sa.Connection, run_id: str, agent_id: str) -> list[review_pb2.Review]:
    lanes = (reviews.c.run_id == run_id, reviews.c.agent_id == agent_id)
    return _read(connection, *lanes, reviews.c.waiting == sa.true())


def waiting_for_no_person(connection: sa.Connection) -> list[review_pb2.Review]:
    return _read(connection, reviews.c.waiting == sa.true(), reviews.c.needs_person == sa.false())


def claim_announcement(connection: sa.Connection, review_id: str, key: str) -> bool:
    its_own = sa.or_(reviews.c.announcement.is_(None), reviews.c.announcement == key)
    claim = reviews.update().where(
        reviews.c.id == review_id, reviews.c.needs_person == sa.true(), its_own, visible(reviews)
    )
    return connection.execute(claim.values(announcement=key)).rowcount == 1


def _conditions(request: review_pb2.ListReviewsRequest) -> Iterator[sa.ColumnElement[bool]]:
    if request.run_id:
        yield reviews.c.run_id == request.run_id
    if request.agent_id:
        yield reviews.c.agent_id == request.agent_id
    if request.HasField("repetition"):
        yield reviews.c.repetition == request.repetition
    if request.case_id:
        yield reviews.c.case_id == request.case_id
    if request.only_needing_person:
        yield reviews.c.needs_person == sa.true()
    elif request.only_waiting:
        yield reviews.c.waiting == sa.true()
    if request.after_id:
        earlier = reviews.alias("earlier")
        place = sa.select(earlier.c.sequence).where(earlier.c.id == request.after_id)
        yield reviews.c.sequence > place.scalar_subquery()
    if start := request.id_prefix:
        # The range lets the index be used. No id goes on with a letter as late as z.
        yield reviews.c.id.between(start, start + "z")
        yield reviews.c.id.startswith(start, autoescape=True)


def list_reviews(
    connection: sa.Connection, request: review_pb2.ListReviewsRequest
) -> review_pb2.ListReviewsResponse:
    where = [*_conditions(request), visible(reviews)]
    page = Page(size=request.page.size, token=request.page.token, newest_first=request.newest_first)
    rows, token = page_of(connection, reviews, where, page)
    count = sa.select(sa.func.count()).select_from(reviews).where(*where)
    total = connection.scalar(count) if request.with_total else None
    return review_pb2.ListReviewsResponse(
        reviews=[review_pb2.Review.FromString(record) for _, record in rows], next_token=token, total=total
    )


def changed_reviews(
    connection: sa.Connection, request: review_pb2.WatchReviewsRequest
) -> list[review_pb2.Review]:
    query = sa.select(reviews.c.revision, reviews.c.record).where(
        reviews.c.revision > request.after_revision, visible(reviews)
    )
    if request.run_id:
        query = query.where(reviews.c.run_id == request.run_id)
    rows, _ = first_rows(connection, query.order_by(reviews.c.revision))
    return [review_pb2.Review.FromString(record) for _, record in rows]


def read_gauges(connection: sa.Connection) -> list[Reading]:
    """What waits, for the metrics."""
    readings = []
    for whom, needs_person in (("person", True), ("program", False)):
        waiting = (reviews.c.waiting == sa.true()) & (reviews.c.needs_person == needs_person)
        count = connection.scalar(sa.select(sa.func.count()).where(waiting)) or 0
        oldest = connection.scalar(
            sa.select(reviews.c.record).where(waiting).order_by(reviews.c.sequence).limit(1)
        )
        age = time.time() - review_pb2.Review.FromString(oldest).requested_at.seconds if oldest else 0
        readings += [
            Reading("counterfoil.reviews.waiting", count, {"reviewer": whom}),
            Reading("counterfoil.reviews.waiting.oldest_seconds", age, {"reviewer": whom}),
        ]
    return readings
