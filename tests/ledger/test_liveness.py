"""Senders that fall silent, bindings that detach, and sessions that drain."""

import pytest

from counterfoil.errors import Conflict, NotFound
from counterfoil.serving.db.database import Database
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil_ledger import liveness
from counterfoil_ledger.standing import Hearing
from tests.ledger.desk import Desk, said, state
from tests.ledger.simulation import MIGRATIONS
from tests.support.services import ServiceProcess


def leaves_sending(desk, submission, seconds=20):
    return desk.call("AwaitSubmissions", filter={"id": submission.id}, wait_seconds=seconds).reached


def test_what_no_heartbeat_names_falls_silent(database_url, tmp_path):
    quick = {"COUNTERFOIL_SILENCE_SECONDS": "1.5"}
    with ServiceProcess("ledger", tmp_path, env=quick, database=database_url) as process:
        desk = Desk(process)
        kept, returning, replaced = desk.job(), desk.job(), desk.job(resumable=True)
        claim = desk.claim_of(kept, "named")
        named, silent = desk.do(claim=claim).granted, desk.send(returning, "silent")
        heartbeat = {"sender_id": desk.sender, "nonces": [claim.nonce], "binding_ids": [kept.binding_id]}
        while not leaves_sending(desk, silent, 0.1):
            desk.do(heartbeat=heartbeat)
        assert (state(desk.get(named)), state(desk.get(silent))) == ("SENDING", "UNKNOWN")
        assert not desk.get(silent).sender_done
        assert (said(desk.claim(kept)), said(desk.claim(returning))) == ("granted", "SESSION_ENDED")
        with pytest.raises(NotFound):
            desk.call("FindSession", token_digest=returning.token_digest)
        desk.job(replaced.run_id, resumable=True)
        desk.do(heartbeat={"binding_ids": [returning.binding_id, replaced.binding_id]})
        assert (said(desk.claim(returning)), said(desk.claim(replaced))) == ("granted", "SESSION_ENDED")
        with pytest.raises(Conflict, match="may still send"):
            desk.resolve(silent, "not_bought")


async def test_senders_get_the_whole_silence_again_after_the_ledger_starts(database_url, tmp_path):
    with ServiceProcess("ledger", tmp_path, database=database_url) as process:
        desk = Desk(process)
        sent = desk.send(desk.job())
        restart = sent.created_at.seconds + 1000
        async with Database.open(database_url, "ledger", MIGRATIONS) as database:
            await database.write(
                lambda connection: liveness.sweep(connection, Hearing(restart + 9, 10, restart))
            )
            assert state(desk.get(sent)) == "SENDING"
            await database.write(
                lambda connection: liveness.sweep(connection, Hearing(restart + 10, 10, restart))
            )
            assert state(desk.get(sent)) == "UNKNOWN"


def test_a_request_is_unknown_once_its_ended_session_has_drained(desk):
    patient, hasty = desk.permitted("a"), desk.permitted("b", ack_drain_seconds=0.05)
    awaited, overdue = desk.send(patient, "a"), desk.send(hasty, "b")
    desk.close(patient)
    desk.close(hasty)
    assert leaves_sending(desk, overdue)
    assert (state(desk.get(awaited)), state(desk.get(overdue))) == ("SENDING", "UNKNOWN")
    assert state(desk.receipt(overdue, "accepted")) == "ACKED"


def test_a_dead_senders_claims_are_unknown_at_once_and_its_tasks_stay(desk):
    flying, task = (
        desk.send(desk.permitted("a"), "a"),
        desk.receipt(desk.send(desk.permitted("b"), "b"), "accepted"),
    )
    ended, desk.sender = pb.SenderEnded(sender_id=desk.sender), "another"
    others = desk.send(desk.permitted("c"), "c")
    desk.do(sender_ended=ended)
    assert [state(desk.get(each)) for each in (flying, task, others)] == ["UNKNOWN", "ACKED", "SENDING"]
    assert desk.get(flying).sender_done


def test_a_silence_that_is_no_number_stops_the_start(tmp_path):
    process = ServiceProcess("ledger", tmp_path, env={"COUNTERFOIL_SILENCE_SECONDS": "soon"}).launch()
    assert process.process.wait() == 2
    assert "COUNTERFOIL_SILENCE_SECONDS is 'soon'" in process.log.read_text()
