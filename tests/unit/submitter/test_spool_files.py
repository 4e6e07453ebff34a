import asyncio
import os

import pytest

from counterfoil.identity import record_from_json
from counterfoil.v1.ledger_pb2 import Operation, Receipt
from counterfoil_submitter.purchases import spool
from counterfoil_submitter.purchases.spool import SpoolFiles, undelivered_in


def receipt(number):
    return Operation(receipt=Receipt(submission_id=str(number), detail="two\nlines\r\u2028#"))


def left(folder):
    return [record_from_json(line, Operation) for _, line in undelivered_in(folder)]


async def test_what_is_not_struck_is_read_back_in_order_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "FILE_BYTES", 1000)
    files = SpoolFiles(tmp_path)
    for number in range(60):
        line = await files.write(receipt(number))
        if number not in (1, 2, 30, 59):
            files.mark_delivered(line)
    files.close()
    assert left(tmp_path) == [receipt(number) for number in (1, 2, 30, 59)]
    assert len(list(tmp_path.iterdir())) == 3


async def test_receipts_that_come_together_share_a_flush_and_leave_nothing(tmp_path, monkeypatch):
    files, sizes, real = SpoolFiles(tmp_path), [], os.fsync
    files.mark_delivered(await files.write(receipt("first")))
    monkeypatch.setattr(os, "fsync", lambda each: (real(each), sizes.append(os.fstat(each).st_size)))
    lines = await asyncio.gather(*(files.write(receipt(number)) for number in range(50)))
    assert sizes == [each.stat().st_size for each in tmp_path.iterdir()]
    for line in lines:
        files.mark_delivered(line)
    files.close()
    assert list(tmp_path.iterdir()) == []


async def test_after_a_failed_flush_nobody_is_told_of_success_and_a_new_file_is_begun(tmp_path, monkeypatch):
    files, failures, real = SpoolFiles(tmp_path), [OSError("no disk")], os.fsync
    files.mark_delivered(await files.write(receipt("first")))

    def failing_once(descriptor):
        if failures:
            raise failures.pop()
        real(descriptor)

    monkeypatch.setattr(os, "fsync", failing_once)
    for each in [asyncio.create_task(files.write(receipt(number))) for number in range(4)]:
        with pytest.raises(OSError, match=r"no disk|earlier write"):
            await each
    await files.write(receipt("last"))
    assert left(tmp_path) == [receipt("last")]
