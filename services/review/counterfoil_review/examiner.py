"""Examines reviews apart from any call, since decoding a long video outlasts a call's deadline."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.serving.db.database import Database
from counterfoil.v1 import review_pb2
from counterfoil_review import approval, store, transactions
from counterfoil_review.measured_criteria import Examination, examine, failed_examination, rubric_for

log = logging.getLogger(__name__)

_CONCURRENCY = 4


class Examiner:
    def __init__(self, database: Database, artifacts: ArtifactStore) -> None:
        self._database = database
        self._artifacts = artifacts
        self._threads = ThreadPoolExecutor(_CONCURRENCY, "examiner")
        self._tasks: dict[str, asyncio.Task[review_pb2.Review]] = {}

    def is_busy(self) -> bool:
        return bool(self._tasks)

    async def resume(self) -> None:
        """Takes up what an earlier process left."""
        for review in await self._database.read(store.waiting_for_no_person):
            self.begin(review)

    def begin(self, review: review_pb2.Review) -> "asyncio.Task[review_pb2.Review] | None":
        if approval.is_unexamined(review) and review.id not in self._tasks:
            task = self._tasks[review.id] = asyncio.create_task(self._examine(review))
            task.add_done_callback(lambda _: self._tasks.pop(review.id))
        return self._tasks.get(review.id)

    async def examined(self, review: review_pb2.Review) -> review_pb2.Review:
        """Or as it was, if that takes longer than a caller can wait."""
        if task := self.begin(review):
            await asyncio.wait([task], timeout=LONG_POLL_SECONDS)
        return task.result() if task and task.done() else review

    def _measure(self, review: review_pb2.Review) -> Examination:
        rubric = rubric_for(review.question, self._artifacts)
        try:
            return examine(review.question, rubric, self._artifacts)
        except Exception as error:
            log.exception("%s could not be examined", review.id)
            why = f"its files could not be examined ({type(error).__name__}); see the review service's log"
            return failed_examination(review.question, rubric, why)

    async def _examine(self, review: review_pb2.Review) -> review_pb2.Review:
        found = await asyncio.get_running_loop().run_in_executor(self._threads, self._measure, review)

        def apply(current: review_pb2.Review) -> None:
            if approval.is_unexamined(current):
                approval.apply_examination(current, found)

        return await self._database.write(lambda connection: transactions.apply(connection, review.id, apply))
