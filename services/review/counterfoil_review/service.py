"""The review service's gRPC methods."""

import asyncio
from collections.abc import Callable

from counterfoil import telemetry, tenancy
from counterfoil.artifacts.store import ArtifactStore
from counterfoil.errors import InputError, Unavailable
from counterfoil.identity import derived_id, digest_of_record
from counterfoil.rpc.errors import Context
from counterfoil.serving.db.database import Database
from counterfoil.v1 import review_pb2
from counterfoil.v1.review_pb2_grpc import ReviewServiceServicer
from counterfoil_review import approval, store, transactions
from counterfoil_review.examiner import Examiner
from counterfoil_review.measured_criteria import rubric_for


class ReviewService(ReviewServiceServicer):
    def __init__(self, database: Database, artifacts: ArtifactStore, examiner: Examiner) -> None:
        self._database = database
        self._artifacts = artifacts
        self._examiner = examiner

    async def _change(self, review_id: str, change: Callable[[review_pb2.Review], None]) -> review_pb2.Review:
        return await self._database.write(
            lambda connection: transactions.apply(connection, review_id, change)
        )

    async def RequestReview(
        self, request: review_pb2.RequestReviewRequest, context: Context
    ) -> review_pb2.RequestReviewResponse:
        question = request.question
        question.project = tenancy.own_project(question.project)
        await asyncio.to_thread(rubric_for, question, self._artifacts)
        # The id covers the run and the digests, so no approval carries over to other bytes or another run.
        review_id = derived_id("rev", digest_of_record(question))
        telemetry.annotate(review_id=review_id)
        review = await self._database.write(
            lambda connection: transactions.request_review(connection, review_id, question)
        )
        return review_pb2.RequestReviewResponse(review=await self._examiner.examined(review))

    async def Decide(self, request: review_pb2.DecideRequest, context: Context) -> review_pb2.DecideResponse:
        asked = await self._database.read(lambda connection: store.get(connection, request.review_id))
        if approval.is_unexamined(await self._examiner.examined(asked)):
            raise Unavailable(f"The files of {asked.id} are still being measured. Try again in a moment.")
        review = await self._change(asked.id, lambda review: approval.apply_answer(review, request.answer))
        return review_pb2.DecideResponse(review=review)

    async def ReportFailure(
        self, request: review_pb2.ReportFailureRequest, context: Context
    ) -> review_pb2.ReportFailureResponse:
        review = await self._change(request.review_id, lambda review: approval.apply_failure(review, request))
        return review_pb2.ReportFailureResponse(review=review)

    async def AwaitReview(
        self, request: review_pb2.AwaitReviewRequest, context: Context
    ) -> review_pb2.AwaitReviewResponse:
        review = await self._database.until(
            lambda connection: store.get(connection, request.review_id),
            lambda review: (
                not approval.is_waiting(review) or (request.until_needs_person and review.needs_person)
            ),
            request.wait_seconds,
        )
        # Its examination may have been lost to a database that was away.
        self._examiner.begin(review)
        return review_pb2.AwaitReviewResponse(review=review)

    async def ListReviews(
        self, request: review_pb2.ListReviewsRequest, context: Context
    ) -> review_pb2.ListReviewsResponse:
        return await self._database.read(lambda connection: store.list_reviews(connection, request))

    async def WatchReviews(
        self, request: review_pb2.WatchReviewsRequest, context: Context
    ) -> review_pb2.WatchReviewsResponse:
        found = await self._database.until(
            lambda connection: store.changed_reviews(connection, request), bool, request.wait_seconds
        )
        return review_pb2.WatchReviewsResponse(reviews=found)

    async def RevokeReviews(
        self, request: review_pb2.RevokeReviewsRequest, context: Context
    ) -> review_pb2.RevokeReviewsResponse:
        if not (request.run_id and request.agent_id and request.why):
            raise InputError("To revoke reviews, name the run and the participant, and say why.")
        await self._database.write(lambda connection: transactions.revoke(connection, request))
        return review_pb2.RevokeReviewsResponse()

    async def ClaimAnnouncement(
        self, request: review_pb2.ClaimAnnouncementRequest, context: Context
    ) -> review_pb2.ClaimAnnouncementResponse:
        if not request.key:
            raise InputError("A claim needs a key.")
        granted = await self._database.write(
            lambda connection: store.claim_announcement(connection, request.review_id, request.key)
        )
        return review_pb2.ClaimAnnouncementResponse(granted=granted)
