"""The same purchase as a DBOS workflow: reserve, send, record. It runs in the peers' environment.

dbos_buyer.py DATABASE URL measure CALLERS SECONDS
dbos_buyer.py DATABASE URL finish CALLERS COUNT      buys COUNT items, and can be killed and run again
"""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import callers
import sqlalchemy as sa
from dbos import DBOS, SetWorkflowID, SQLAlchemyDatasource

DATABASE, URL, MODE, CALLERS, AMOUNT = sys.argv[1:]
PRICE = 40_000
SQLITE = DATABASE.startswith("sqlite")
# In one SQLite file, the application's transactions and DBOS's own wait for each other's lock.
BOOKS = f"{DATABASE}.books" if SQLITE else DATABASE

if SQLITE:
    for url in (DATABASE, BOOKS):
        # As the ledger has it. DBOS's own default, a rollback journal, is slower.
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as file:
            file.execute("PRAGMA journal_mode=WAL")
# At the default, SERIALIZABLE, callers would fail and try again on the budget's one row.
ISOLATION = "SERIALIZABLE" if SQLITE else "READ COMMITTED"

DBOS(config={"name": "buyer", "system_database_url": DATABASE, "log_level": "ERROR"})
books = SQLAlchemyDatasource.create(BOOKS)


def _run(statement: str, **values: object) -> int:
    return int(books.sql_session().execute(sa.text(statement), values).rowcount or 0)


@books.transaction(isolation_level=ISOLATION)
def make_tables() -> None:
    _run("CREATE TABLE IF NOT EXISTS budget (id INTEGER PRIMARY KEY, available BIGINT)")
    _run("CREATE TABLE IF NOT EXISTS purchases (id TEXT PRIMARY KEY, reply TEXT)")
    _run("INSERT INTO budget VALUES (1, 1000000000000) ON CONFLICT DO NOTHING")


@books.transaction(isolation_level=ISOLATION)
def reserve(prompt: str) -> None:
    _run("INSERT INTO purchases (id) VALUES (:id)", id=prompt)
    if not _run("UPDATE budget SET available = available - :price WHERE available >= :price", price=PRICE):
        raise RuntimeError("The budget is used up.")


@DBOS.step()
def send(prompt: str) -> str:
    return str(callers.buy(URL, prompt), "utf-8")


@books.transaction(isolation_level=ISOLATION)
def record(prompt: str, reply: str) -> None:
    _run("UPDATE purchases SET reply = :reply WHERE id = :id", id=prompt, reply=reply)


@DBOS.workflow()
def purchase(prompt: str) -> None:
    reserve(prompt)
    record(prompt, send(prompt))


def buy_once(prompt: str) -> None:
    with SetWorkflowID(prompt):
        purchase(prompt)


DBOS.launch()
make_tables()
if MODE == "measure":
    print(json.dumps(callers.measure(buy_once, int(CALLERS), float(AMOUNT))))
else:
    with ThreadPoolExecutor(int(CALLERS)) as pool:
        list(pool.map(buy_once, (f"item {number}" for number in range(int(AMOUNT)))))
DBOS.destroy()
