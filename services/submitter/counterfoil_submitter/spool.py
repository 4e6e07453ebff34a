"""Receipts on their way to the ledger. Each sender has a folder, and locks it for as long as it lives."""

import asyncio
import fcntl
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from google.protobuf.json_format import ParseError

from counterfoil.artifacts.durable import sync_folder, write_durably
from counterfoil.errors import Conflict
from counterfoil.identity import random_id, record_from_json
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.purchase_pb2 import DELIVERY_ABANDONED, OUTCOME_NOT_SENT, Submission
from counterfoil_submitter.fault_points import Point, reach
from counterfoil_submitter.ledger import Ledger
from counterfoil_submitter.spool_files import Line, SpoolFiles, line_of, undelivered_in

log = logging.getLogger(__name__)


def _lock(folder: Path) -> int | None:
    """None while another process holds it, as a paused one does."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def never_sent(submission_id: str, why: str) -> pb.Receipt:
    return pb.Receipt(submission_id=submission_id, outcome=OUTCOME_NOT_SENT, detail=why, from_sender=True)


def _granted_id(answer: pb.OperationResult) -> str:
    """A grant that has meanwhile become UNKNOWN comes back as `recorded`."""
    return answer.granted.id or answer.recorded.id


class Spool:
    def __init__(self, root: Path, ledger: Ledger, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._root = root
        self._ledger = ledger
        self.sender_id = random_id("snd")
        self.folder = root / self.sender_id
        # Locked before it has its name, so that no other process takes it for a dead sender's.
        unnamed = root / f".{self.sender_id}"
        unnamed.mkdir(mode=0o700, parents=True)
        self._lock = _lock(unnamed)
        unnamed.rename(self.folder)
        sync_folder(root)
        self._files = SpoolFiles(self.folder)
        # The submissions whose receipts, and the dead senders whose folders, are being delivered.
        self.delivering: set[str] = set()
        # Those of them that the disk did not take.
        self.in_memory_only: set[str] = set()

    def close(self) -> None:
        """For a sender that leaves with nothing open. A folder that remains says that one did not."""
        self._files.close()
        if not any(self.folder.iterdir()):
            self.folder.rmdir()

    async def _write(self, operation: pb.Operation) -> Line | None:
        try:
            return await self._files.write(operation)
        except OSError as error:
            # The ledger may still have room for it.
            log.error("A receipt could not be spooled, and goes straight to the ledger: %s", error)
            return None

    async def _set_aside(self, name: str, line: bytes, why: str) -> None:
        kept = self._root / f"undelivered-{name}.json"
        await asyncio.to_thread(write_durably, kept, line)
        notice = f"The ledger did not take a receipt, which is kept as {kept}. {why}"
        log.error("%s", notice)
        self._tell(notice)

    def warnings(self) -> list[str]:
        """For every command, until a person has dealt with what was set aside."""
        kept = sorted(self._root.glob("undelivered-*.json"))
        if not kept:
            return []
        more = f" and {len(kept) - 1} more beside it" if kept[1:] else ""
        return [
            f"The ledger did not take the receipt in {kept[0]}{more}, so it may lack a purchase. Compare "
            "it with `counterfoil ledger list` and the provider's bill, and then move the file away."
        ]

    async def _hand_over(self, operation: pb.Operation, subject_id: str, line: Line | None) -> Submission:
        try:
            result = await self._ledger.submit(operation)
        finally:
            self.delivering.discard(subject_id)
            self.in_memory_only.discard(subject_id)
        if result.error:
            await self._set_aside(f"{self.sender_id}-{random_id('rcpt')}", line_of(operation), result.error)
            if line:
                self._files.strike(line)
            raise Conflict(f"The ledger did not take the receipt of {subject_id}: {result.error}")
        reach(Point.AFTER_RECORD)
        if line:
            self._files.strike(line)
        return result.recorded

    async def _post(self, operation: pb.Operation, subject_id: str) -> asyncio.Task[Submission]:
        self.delivering.add(subject_id)
        line = await self._write(operation)
        if line is None:
            self.in_memory_only.add(subject_id)
        reach(Point.AFTER_SPOOL)
        return asyncio.create_task(self._hand_over(operation, subject_id, line))

    async def post(self, receipt: pb.Receipt) -> asyncio.Task[Submission]:
        """Returns once it is on the disk. The task ends when it is on the ledger, however long that takes."""
        return await self._post(pb.Operation(receipt=receipt), receipt.submission_id)

    async def record_model_call(self, receipt: pb.ModelReceipt) -> None:
        await (await self._post(pb.Operation(model_receipt=receipt), receipt.call_id))

    async def withdraw(self, claim: pb.Claim, answer: asyncio.Future[pb.OperationResult], why: str) -> None:
        """Gives up a claim that may yet be granted. Its line is the proof that nothing was sent."""
        line = await self._write(pb.Operation(claim=claim))
        result = await answer
        if granted := _granted_id(result):
            await (await self.post(never_sent(granted, why)))
        elif result.HasField("shared"):
            # Or its next retry would be taken for a repeat, and bought.
            self._ledger.report_delivery(result.shared.submission.id, DELIVERY_ABANDONED)
        if line:
            self._files.strike(line)

    async def _deliver(self, line: bytes) -> str:
        """Why it was not taken, if it was not."""
        try:
            operation = record_from_json(line, pb.Operation)
        except (ParseError, ValueError) as error:
            return f"It cannot be read: {error}"
        result = await self._ledger.submit(operation)
        if operation.HasField("claim") and (granted := _granted_id(result)):
            receipt = never_sent(granted, "its claim was given up")
            result = await self._ledger.submit(pb.Operation(receipt=receipt))
        return result.error

    async def _succeed(self, folder: Path) -> None:
        for place, line in undelivered_in(folder):
            if why := await self._deliver(line):
                await self._set_aside(f"{folder.name}-{place}", line + b"\n", why)
        ended = await self._ledger.submit(pb.Operation(sender_ended=pb.SenderEnded(sender_id=folder.name)))
        if not ended.error:
            shutil.rmtree(folder)

    async def succeed_the_dead(self) -> None:
        """Delivers what each dead sender left, and then tells the ledger that it can send no more."""
        for folder in self._root.glob("snd_*"):
            try:
                lock = None if folder == self.folder else _lock(folder)
            except FileNotFoundError:
                continue
            if lock is not None:
                self.delivering.add(folder.name)
                try:
                    if folder.exists():
                        await self._succeed(folder)
                finally:
                    self.delivering.discard(folder.name)
                    os.close(lock)
