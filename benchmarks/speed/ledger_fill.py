"""Fills a ledger with copies of a real purchase's rows. Each copy has random keys, as a real one has."""

import sqlalchemy as sa

_A_JOB = 1000


def _copies(table: sa.Table, template: str, count: int, fresh: dict[str, str]) -> str:
    columns = [column.name for column in table.c if column.name != "sequence"]
    values = [fresh.get(name, f"original.{name}") for name in columns]
    return (
        f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}) "
        f"INSERT INTO {table.name} ({', '.join(columns)}) SELECT {', '.join(values)} "
        f"FROM numbers CROSS JOIN (SELECT * FROM {table.name} WHERE {template}) AS original"
    )


def fill_ledger(url: str, count: int) -> None:
    """The ledger must be stopped, and have one settled purchase."""
    sqlite = url.startswith("sqlite")
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    digits = "lower(hex(randomblob(8)))" if sqlite else "substr(md5(random()::text), 1, 16)"
    job, session = f"'job_' || (n / {_A_JOB})", f"'ses_' || (n / {_A_JOB})"
    own = {"run_id": job, "session_id": session, "caller_session_id": session}
    own |= dict.fromkeys(("id", "submission_id", "subject_id"), f"'sub_' || {digits}")
    own |= {"nonce": f"{digits} || {digits}", "item_id": f"'image-' || {digits}"}
    own |= {"fingerprint": "'sha256:' || " + " || ".join([digits] * 4)}
    with engine.connect() as connection:
        run = connection.exec_driver_sql
        run("PRAGMA cache_size = -2000000" if sqlite else "SET search_path = counterfoil_ledger")
        first = run("SELECT id FROM submissions ORDER BY sequence LIMIT 1").scalar_one()
        for name, key in (("submissions", "id"), ("entries", "subject_id"), ("answers", "submission_id")):
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            run(_copies(table, f"{key} = '{first}'", count, own))
        # What the server would have done by itself while the ledger grew.
        for statement in ("PRAGMA wal_checkpoint(TRUNCATE)",) if sqlite else ("VACUUM ANALYZE", "CHECKPOINT"):
            run(statement)
        assert run("SELECT count(*) FROM submissions").scalar_one() > count
    engine.dispose()
