"""What a trial needs in order to be started again."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _sparse_index(name: str, table: str, *columns: str) -> None:
    present = sa.text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, table, list(columns), sqlite_where=present, postgresql_where=present)


def upgrade() -> None:
    op.add_column("submissions", sa.Column("final_failure", sa.Boolean))
    op.create_table(
        "recorded_calls",
        sa.Column("sequence", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("trial", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("is_answer", sa.Boolean, nullable=False),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("nonce", sa.Text),
    )
    op.create_index("recorded_calls_by_request", "recorded_calls", ["trial", "fingerprint", "sequence"])
    op.create_index("recorded_calls_by_route", "recorded_calls", ["trial", "route", "sequence"])
    _sparse_index("recorded_calls_by_nonce", "recorded_calls", "nonce")
