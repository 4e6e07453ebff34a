import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from counterfoil.v1 import purchase_pb2
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil.v1.submitter_pb2 import FetchRequest
from counterfoil_submitter.purchases import sender
from counterfoil_submitter.purchases.poller import Poller, PollSchedule, TaskPoll
from counterfoil_submitter.service import SubmitterService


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

    sender = Mock(ledger=AsyncMock())
    sender.ledger.visible_submission.return_value = stale
    sender.ledger.submission.return_value = runs[0].submission
    service = SubmitterService(SimpleNamespace(sender=sender, poller=poller), None, None, None, None)
    fetched = await service.Fetch(FetchRequest(submission_id="sub_1"), None)
    assert (fetched.submission.settled, fetched.under_way, len(runs)) == (True, False, 1)


def test_the_wait_honours_retry_after_grows_and_is_bounded(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    async def wait_in_vain():
        waiting = sender.Backoff()
        await waiting.wait_out_rate_limit({"retry-after": "90"})
        while await waiting.wait_out_rate_limit({}):
            pass

    monkeypatch.setattr(sender.asyncio, "sleep", sleep)
    asyncio.run(wait_in_vain())
    assert 90 <= pauses[0] <= 91
    assert pauses[1] <= pauses[2] <= pauses[3] <= pauses[-1] <= 60
    assert len(set(pauses)) == len(pauses)
    assert sender.RATE_LIMIT_SECONDS - 60 < sum(pauses) <= sender.RATE_LIMIT_SECONDS


def polls_until(schedule, seconds):
    ages = [0.0]
    while ages[-1] < seconds:
        ages.append(ages[-1] + schedule.pause(ages[-1]))
    schedule.task_took(ages[-1])
    return ages


@pytest.mark.parametrize(("seconds", "late", "first_polls"), [(3, 0.101, 36), (300, 10, 300 / 2)])
def test_a_task_is_seen_to_end_soon_with_few_polls(seconds, late, first_polls):
    schedule = PollSchedule()
    first, *later = (polls_until(schedule, seconds) for _ in range(30))
    assert max(ages[-1] for ages in (first, *later)) <= seconds + late
    assert len(first) <= first_polls
    assert max(map(len, later)) <= first_polls / 4
