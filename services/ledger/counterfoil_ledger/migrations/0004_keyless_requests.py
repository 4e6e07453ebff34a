"""Lets the requests that are already stored be recognised under any key."""

import sqlalchemy as sa
from alembic import op

from counterfoil.identity import digest_of_json
from counterfoil.v1.purchase_pb2 import Submission

revision = "0004"
down_revision = "0003"

_PAGE = 1000
_PAGE_AFTER = sa.text(
    f"SELECT sequence, record FROM submissions WHERE sequence > :after ORDER BY sequence LIMIT {_PAGE}"
)
_FIRST = sa.text("SELECT fingerprint FROM first_fingerprints WHERE request = :request")
_ADD = sa.text("INSERT INTO first_fingerprints (request, fingerprint) VALUES (:request, :fingerprint)")
_RENAME = sa.text(
    "UPDATE submissions SET record = :record, "
    "open_fingerprint = CASE WHEN open_fingerprint IS NULL THEN NULL ELSE :fingerprint END WHERE id = :id"
).bindparams(sa.bindparam("record", type_=sa.LargeBinary))
_RENAME_ANSWERS = sa.text("UPDATE answers SET fingerprint = :fingerprint WHERE submission_id = :id")


def _index(connection: sa.Connection, submission: Submission) -> None:
    asked = submission.request
    if not asked.content_sha256:
        return
    request = digest_of_json([asked.provider, asked.upstream, asked.route, asked.model, asked.content_sha256])
    first = connection.scalar(_FIRST, {"request": request})
    if first is None:
        connection.execute(_ADD, {"request": request, "fingerprint": asked.fingerprint})
    elif first != asked.fingerprint:
        # The same request was sent under a second key.
        asked.fingerprint = first
        renamed = {"id": submission.id, "fingerprint": first}
        connection.execute(_RENAME, renamed | {"record": submission.SerializeToString()})
        connection.execute(_RENAME_ANSWERS, renamed)


def upgrade() -> None:
    op.create_table(
        "first_fingerprints",
        sa.Column("request", sa.Text, primary_key=True, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
    )
    connection, after = op.get_bind(), 0
    while rows := connection.execute(_PAGE_AFTER, {"after": after}).all():
        for _, record in rows:
            _index(connection, Submission.FromString(record))
        after = rows[-1].sequence
