"""Senders that fall silent, bindings that detach, and sessions that drain."""

import pytest

from counterfoil.errors import Conflict, NotFound
from counterfoil.serving.db.database import Database
from counterfoil.v1 import ledger_pb2
from counterfoil_ledger import liveness
from counterfoil_ledger.rules.session_state import LivenessClock
from tests.support.ledger import LedgerClient, said, state
from tests.support.services import ServiceProcess
from tests.unit.ledger.simulation import MIGRATIONS


def leaves_sending(ledger, submission, seconds=20):
    return ledger.call("AwaitSubmissions", filter={"id": submission.id}, wait_seconds=seconds).reached


def test_what_no_heartbeat_names_falls_silent(database_url, tmp_path):
    quick = {"COUNTERFOIL_SILENCE_SECONDS": "1.5"}
    with ServiceProcess("ledger", tmp_path, env=quick, database=database_url) as process:
        ledger = LedgerClient.of(process)
        kept, returning, replaced = ledger.job(), ledger.job(), ledger.job(resumable=True)
        claim = ledger.claim_of(kept, "named")
        named, silent = ledger.do(claim=claim).granted, ledger.send(returning, "silent")
        heartbeat = {"sender_id": ledger.sender, "nonces": [claim.nonce], "binding_ids": [kept.binding_id]}
        while not leaves_sending(ledger, silent, 0.1):
            ledger.do(heartbeat=heartbeat)
        assert (state(ledger.get(named)), state(ledger.get(silent))) == ("SENDING", "UNKNOWN")
        assert not ledger.get(silent).sender_done
        assert (said(ledger.claim(kept)), said(ledger.claim(returning))) == ("granted", "SESSION_ENDED")
        with pytest.raises(NotFound):
            ledger.call("FindSession", token_digest=returning.token_digest)
        ledger.job(replaced.run_id, resumable=True)
        ledger.do(heartbeat={"binding_ids": [returning.binding_id, replaced.binding_id]})
        assert (said(ledger.claim(returning)), said(ledger.claim(replaced))) == ("granted", "SESSION_ENDED")
        with pytest.raises(Conflict, match="may still send"):
            ledger.resolve(silent, "not_bought")


async def test_senders_get_the_whole_silence_again_after_the_ledger_starts(database_url, tmp_path):
    with ServiceProcess("ledger", tmp_path, database=database_url) as process:
        ledger = LedgerClient.of(process)
        sent = ledger.send(ledger.job())
        restart = sent.created_at.seconds + 1000
        async with Database.open(database_url, "ledger", MIGRATIONS) as database:
            await database.write(
                lambda connection: liveness.sweep(connection, LivenessClock(restart + 9, 10, restart))
            )
            assert state(ledger.get(sent)) == "SENDING"
            await database.write(
                lambda connection: liveness.sweep(connection, LivenessClock(restart + 10, 10, restart))
            )
            assert state(ledger.get(sent)) == "UNKNOWN"


def test_a_request_is_unknown_once_its_ended_session_has_drained(ledger):
    patient, hasty = ledger.permitted("a"), ledger.permitted("b", ack_drain_seconds=0.05)
    awaited, overdue = ledger.send(patient, "a"), ledger.send(hasty, "b")
    ledger.close(patient)
    ledger.close(hasty)
    assert leaves_sending(ledger, overdue)
    assert (state(ledger.get(awaited)), state(ledger.get(overdue))) == ("SENDING", "UNKNOWN")
    assert state(ledger.receipt(overdue, "accepted")) == "ACKED"


def test_a_dead_senders_claims_are_unknown_at_once_and_its_tasks_stay(ledger):
    flying, task = (
        ledger.send(ledger.permitted("a"), "a"),
        ledger.receipt(ledger.send(ledger.permitted("b"), "b"), "accepted"),
    )
    ended, ledger.sender = ledger_pb2.SenderEnded(sender_id=ledger.sender), "another"
    others = ledger.send(ledger.permitted("c"), "c")
    ledger.do(sender_ended=ended)
    assert [state(ledger.get(each)) for each in (flying, task, others)] == ["UNKNOWN", "ACKED", "SENDING"]
    assert ledger.get(flying).sender_done


def test_a_silence_that_is_no_number_stops_the_start(tmp_path):
    process = ServiceProcess("ledger", tmp_path, env={"COUNTERFOIL_SILENCE_SECONDS": "soon"}).launch()
    assert process.process.wait() == 2
    assert "COUNTERFOIL_SILENCE_SECONDS is 'soon'" in process.log.read_text()
