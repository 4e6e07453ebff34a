"""Finds what is in flight for an authorization, so that a request can wait for it to settle."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("exact_hold", sa.Boolean))
    present = sa.text("in_flight_for IS NOT NULL")
    for table in ("submissions", "model_calls"):
        op.add_column(table, sa.Column("in_flight_for", sa.Text))
        op.create_index(
            f"{table}_in_flight", table, ["in_flight_for"], sqlite_where=present, postgresql_where=present
        )
