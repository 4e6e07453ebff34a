"""A receipt that the ledger does not take is kept, and people are told."""

import asyncio
import json

import pytest

from counterfoil.errors import Conflict
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_submitter.purchases.spool import Spool, undelivered_in
from tests.support.provider_requests import eventually


def test_every_command_is_warned_of_a_dead_senders_receipt_until_it_is_removed(services, guard):
    root = services.submitter_process.settings.state / "spool"
    (root / ".left").mkdir()
    receipt = {"receipt": {"submission_id": "sub_gone", "outcome": "OUTCOME_ACCEPTED", "task_id": "task-7"}}
    (root / ".left/000000000000.jsonl").write_text(json.dumps(receipt) + "\n")
    (root / ".left").rename(root / "snd_left")
    assert "sub_gone" in guard.binding.notice()
    (kept,) = eventually(lambda: list(root.glob("undelivered-*.json")))

    def warnings():
        stream = services.submitter.Attach(guard.binding.request)
        return list(next(stream).warnings), stream.cancel()

    ((warning,), _) = warnings()
    assert str(kept) in warning
    kept.unlink()
    assert warnings()[0] == []


def test_a_live_senders_receipt_is_set_aside_at_once(tmp_path):
    class Rejecting:
        async def submit(self, operation):
            return ledger_pb2.OperationResult(error="There is no submission 'sub_1'.")

    async def post():
        receipt = ledger_pb2.Receipt(submission_id="sub_1", task_id="task-7", outcome=accepted)
        await (await spool.post(ledger_pb2.Operation(receipt=receipt)))

    told, accepted = [], purchase_pb2.OUTCOME_ACCEPTED
    spool = Spool(tmp_path, Rejecting(), told.append)
    with pytest.raises(Conflict, match="did not take"):
        asyncio.run(post())
    (kept,) = tmp_path.glob("undelivered-*.json")
    assert json.loads(kept.read_text())["receipt"]["task_id"] == "task-7"
    assert str(kept) in told[0]
    assert list(undelivered_in(spool.folder)) == []
    spool.close()
