"""Who is still there. A claim whose holder falls silent becomes UNKNOWN."""

import asyncio
import logging
import math
import os
import time

import sqlalchemy as sa

from counterfoil.errors import InputError, Unavailable
from counterfoil.serving.db.database import Database
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_ledger import model_calls, receipts
from counterfoil_ledger.rules import states
from counterfoil_ledger.rules.session_state import Hearing
from counterfoil_ledger.rules.validation import require
from counterfoil_ledger.store import session_store, submission_store

log = logging.getLogger(__name__)

_SILENCE_VARIABLE = "COUNTERFOIL_SILENCE_SECONDS"
_DEFAULT_SILENCE = "10"
_SWEEP_SECONDS = 0.25


def silence_from_environment() -> float:
    text = os.environ.get(_SILENCE_VARIABLE) or _DEFAULT_SILENCE
    problem = InputError(f"{_SILENCE_VARIABLE} is {text!r}. Set it to a number of seconds above 0.")
    try:
        seconds = float(text)
    except ValueError:
        raise problem from None
    if not 0 < seconds < math.inf:
        raise problem
    return seconds


def hear(connection: sa.Connection, heartbeat: ledger_pb2.Heartbeat, hearing: Hearing) -> None:
    submission_store.hear(connection, heartbeat.nonces, hearing.now)
    session_store.hear_bindings(connection, heartbeat.binding_ids, hearing.now)


def _doubt(connection: sa.Connection, submission: purchase_pb2.Submission, why: str) -> None:
    submission.sender_done |= session_store.sender_has_ended(connection, submission.sender_id)
    receipts.apply(
        connection, submission, ledger_pb2.Receipt(outcome=purchase_pb2.OUTCOME_UNKNOWN, detail=why)
    )
    submission_store.save(connection, submission)


def end_sender(connection: sa.Connection, ended: ledger_pb2.SenderEnded) -> None:
    require(ended, "sender_id")
    session_store.end_sender(connection, ended.sender_id)
    model_calls.end_sender(connection, ended.sender_id)
    for submission in submission_store.unanswered_of(connection, ended.sender_id):
        if submission.state == states.SENDING or not submission.sender_done:
            _doubt(connection, submission, "Its sender ended without a receipt.")
    for submission in submission_store.awaited_through(connection, ended.sender_id):
        submission.delivery = purchase_pb2.DELIVERY_ABANDONED
        submission_store.save(connection, submission)


def end_binding(connection: sa.Connection, ended: ledger_pb2.BindingEnded, hearing: Hearing) -> None:
    require(ended, "binding_id")
    for standing in session_store.open_on_binding(connection, ended.binding_id):
        session_store.end(connection, standing.session, hearing.now)
    session_store.forget_binding(connection, ended.binding_id)


def sweep(connection: sa.Connection, hearing: Hearing) -> None:
    for submission in submission_store.overdue(connection, hearing):
        _doubt(
            connection, submission, "No receipt came before its sender fell silent or its session drained."
        )


class Watch:
    """The ledger's clock, and the loop that sweeps by it."""

    def __init__(self, database: Database, silence: float) -> None:
        self._database = database
        self._silence = silence
        self._since = self._looked_at = time.time()
        # A request is SENDING, so an embedded ledger stays for its receipt or its sender's silence.
        self.busy = False

    def hearing(self) -> Hearing:
        now = time.time()
        # The sweep has not reached the tables for too long: they were down, or the machine slept.
        if now - self._looked_at > max(self._silence / 2, 4 * _SWEEP_SECONDS):
            self._since = now
        return Hearing(now, self._silence, self._since)

    async def _look(self) -> None:
        self.busy = await self._database.read(
            lambda connection: submission_store.any_under_way(
                connection, ledger_pb2.Filter(), until_settled=False
            )
        )
        hearing = self.hearing()
        self._looked_at = hearing.now
        if not self.busy:
            return
        if await self._database.read(lambda connection: submission_store.overdue(connection, hearing)):
            await self._database.write(lambda connection: sweep(connection, hearing))

    async def run(self) -> None:
        while True:
            try:
                await self._look()
            except Unavailable as error:
                log.warning("%s", error)
                await asyncio.sleep(1)
            await asyncio.sleep(min(_SWEEP_SECONDS, self._silence / 4))
