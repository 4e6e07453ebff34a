"""The tables of contests and votes. Neither is ever changed."""

import sqlalchemy as sa

from counterfoil.errors import NotFound
from counterfoil.serving.db.paging import page_of
from counterfoil.serving.db.projects import project_column, visible
from counterfoil.v1.ledger_pb2 import Page
from counterfoil.v1.ranking_pb2 import (
    Contest,
    ListContestsRequest,
    ListContestsResponse,
    ListVotesRequest,
    ListVotesResponse,
    Vote,
)
from counterfoil_review.store import metadata

contests = sa.Table(
    "contests",
    metadata,
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    project_column(),
    sa.Column("record", sa.LargeBinary, nullable=False),
)

votes = sa.Table(
    "votes",
    metadata,
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("topic", sa.Text, nullable=False),
    project_column(),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("votes_by_topic", "topic", "sequence"),
)


def _record(connection: sa.Connection, table: sa.Table, record_id: str) -> bytes | None:
    found: bytes | None = connection.scalar(
        sa.select(table.c.record).where(table.c.id == record_id, visible(table))
    )
    return found


def get_contest(connection: sa.Connection, contest_id: str) -> Contest:
    if (record := _record(connection, contests, contest_id)) is None:
        raise NotFound(f"There is no contest {contest_id!r}. Open one with: counterfoil rank RUN")
    return Contest.FromString(record)


def add_contest(connection: sa.Connection, contest: Contest) -> Contest:
    if earlier := _record(connection, contests, contest.id):
        return Contest.FromString(earlier)
    connection.execute(
        contests.insert().values(id=contest.id, project=contest.project, record=contest.SerializeToString())
    )
    return contest


def add_vote(connection: sa.Connection, contest: Contest, vote: Vote) -> Vote:
    if earlier := _record(connection, votes, vote.id):
        return Vote.FromString(earlier)
    connection.execute(
        votes.insert().values(
            id=vote.id, topic=contest.topic, project=contest.project, record=vote.SerializeToString()
        )
    )
    return vote


def list_contests(connection: sa.Connection, request: ListContestsRequest) -> ListContestsResponse:
    if request.id:
        return ListContestsResponse(contests=[get_contest(connection, request.id)])
    page = Page(size=request.page.size, token=request.page.token, newest_first=True)
    rows, token = page_of(connection, contests, [visible(contests)], page)
    return ListContestsResponse(contests=[Contest.FromString(record) for _, record in rows], next_token=token)


def list_votes(connection: sa.Connection, request: ListVotesRequest) -> ListVotesResponse:
    rows, token = page_of(connection, votes, [votes.c.topic == request.topic, visible(votes)], request.page)
    return ListVotesResponse(votes=[Vote.FromString(record) for _, record in rows], next_token=token)
