import asyncio
from types import SimpleNamespace

from counterfoil.v1 import purchase_pb2
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil_submitter.purchases.poller import Poller, TaskPoll


async def test_a_receipt_that_the_ledger_takes_late_starts_no_second_download(monkeypatch):
    """By then the link may have expired, and the stored output would be reported as lost."""
    runs = []

    async def settle(poll, _):
        runs.append(poll)
        poll.submission = purchase_pb2.Submission(id="sub_1", settled=True)

    monkeypatch.setattr(TaskPoll, "run", settle)
    poller, outputs = Poller(None, SimpleNamespace(start=asyncio.create_task)), [{"url": "https://link"}]
    receipt = Receipt(outcome=purchase_pb2.OUTCOME_COMPLETED, outputs=outputs)
    poller.follow_unrecorded(purchase_pb2.Submission(id="sub_1"), receipt, None, "")
    await poller.tasks["sub_1"]

    stale = purchase_pb2.Submission(
        id="sub_1", state=purchase_pb2.SUBMISSION_STATE_SUCCEEDED, outputs=outputs
    )
    assert [poller.follow(stale, None)] == runs
    assert poller.polls == {}
