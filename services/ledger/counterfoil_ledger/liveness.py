"""Heartbeats and timeouts. A SENDING submission whose sender stops its heartbeats becomes UNKNOWN."""

import asyncio
import logging
import math
import os
import time

import sqlalchemy as sa

from counterfoil.errors import InputError, Unavailable
from counterfoil.serving.db.database import Database
from counterfoil.v1 import purchase_pb2
from counterfoil.v1.ledger_pb2 import BindingEnded, Filter, Heartbeat, Receipt, SenderEnded
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil_ledger import model_calls, receipts
from counterfoil_ledger.rules import states
from counterfoil_ledger.rules.session_state import LivenessClock
from counterfoil_ledger.rules.validation import require
from counterfoil_ledger.store import session_store, submission_store

log = logging.getLogger(__name__)

_SILENCE_VARIABLE = "COUNTERFOIL_SILENCE_SECONDS"
_DEFAULT_SILENCE = "10"
# How often it looks while a request is SENDING, and while none is.
_SWEEP_SECONDS, _IDLE_SWEEP_SECONDS = 0.25, 1.0


def silence_timeout_from_environment() -> float:
    text = os.environ.get(_SILENCE_VARIABLE) or _DEFAULT_SILENCE
    problem = InputError(f"{_SILENCE_VARIABLE} is {text!r}. Set it to a number of seconds above 0.")
    try:
        seconds = float(text)
    except ValueError:
        raise problem from None
    if not 0 < seconds < math.inf:
        raise problem
    return seconds


def record_heartbeat(connection: sa.Connection, heartbeat: Heartbeat, liveness_clock: LivenessClock) -> None:
    submission_store.record_heartbeats(connection, heartbeat.nonces, liveness_clock.now)
    alive = dict.fromkeys([heartbeat.sender_id, *heartbeat.binding_ids])
    session_store.record_binding_heartbeats(connection, alive, liveness_clock.now)


def _mark_unknown(connection: sa.Connection, submission: Submission, why: str) -> None:
    submission.sender_done |= session_store.sender_has_ended(connection, submission.sender_id)
    receipts.apply(connection, submission, Receipt(outcome=purchase_pb2.OUTCOME_UNKNOWN, detail=why))
    submission_store.save(connection, submission)


def end_sender(connection: sa.Connection, ended: SenderEnded) -> None:
    require(ended, "sender_id")
    session_store.end_sender(connection, ended.sender_id)
    session_store.forget_binding(connection, ended.sender_id)
    model_calls.end_sender(connection, ended.sender_id)
    for submission in submission_store.unanswered_of(connection, ended.sender_id):
        if submission.state == states.SENDING or not submission.sender_done:
            _mark_unknown(connection, submission, "Its sender ended without a receipt.")
    for submission in submission_store.awaited_through(connection, ended.sender_id):
        submission.delivery = purchase_pb2.DELIVERY_ABANDONED
        submission_store.save(connection, submission)


def end_binding(connection: sa.Connection, ended: BindingEnded, liveness_clock: LivenessClock) -> None:
    require(ended, "binding_id")
    for session_state in session_store.open_on_binding(connection, ended.binding_id):
        session_store.end(connection, session_state.session, liveness_clock.now)
    session_store.forget_binding(connection, ended.binding_id)


def sweep(connection: sa.Connection, liveness_clock: LivenessClock) -> None:
    for submission in submission_store.overdue(connection, liveness_clock):
        _mark_unknown(
            connection, submission, "No receipt came before its sender fell silent or its session drained."
        )


class LivenessMonitor:
    """The ledger's clock, and the loop that sweeps by it."""

    def __init__(self, database: Database, silence: float) -> None:
        self._database = database
        self._silence = silence
        self._since = self._swept_at = time.time()
        # A request is SENDING, so an embedded ledger stays for its receipt or its sender's silence.
        self.busy = False

    def liveness_clock(self) -> LivenessClock:
        now = time.time()
        # The sweep has not reached the tables for too long: they were down, or the machine slept.
        if now - self._swept_at > max(self._silence / 2, 4 * _SWEEP_SECONDS):
            self._since = now
        return LivenessClock(now, self._silence, self._since)

    async def _sweep_if_due(self) -> None:
        self.busy = await self._database.read(
            lambda connection: submission_store.any_in_progress(connection, Filter(), until_settled=False)
        )
        liveness_clock = self.liveness_clock()
        self._swept_at = liveness_clock.now
        if not self.busy:
            return
        if await self._database.read(lambda connection: submission_store.overdue(connection, liveness_clock)):
            await self._database.write(lambda connection: sweep(connection, liveness_clock))

    async def run(self) -> None:
        while True:
            try:
                await self._sweep_if_due()
            except Unavailable as error:
                log.warning("%s", error)
                await asyncio.sleep(1)
            pause = _SWEEP_SECONDS if self.busy else _IDLE_SWEEP_SECONDS
            await asyncio.sleep(min(pause, self._silence / 4))
