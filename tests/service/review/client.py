"""The review service as a real process, and short ways to ask and answer it."""

import yaml

from counterfoil.identity import random_id
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1 import review_pb2
from counterfoil.v1.review_pb2_grpc import ReviewServiceStub
from tests.support.footage import encoded, scene

WAITING, APPROVED, REJECTED = (
    review_pb2.REVIEW_STATUS_WAITING,
    review_pb2.REVIEW_STATUS_APPROVED,
    review_pb2.REVIEW_STATUS_REJECTED,
)
TWO = {"sharp": {"judged": "It is sharp."}, "whole": {"judged": "It is whole."}}
ANA = review_pb2.Reviewer(name="ana", kind=review_pb2.REVIEWER_KIND_PERSON, identity="person:ana")


def program(name, *perceives, kind=review_pb2.REVIEWER_KIND_MODEL, **fields):
    fields = {"identity": f"sha256:{name}", "rubrics": ["*"]} | fields
    return review_pb2.Reviewer(name=name, kind=kind, perceives=perceives, **fields)


class ReviewClient:
    def __init__(self, service):
        self.service, self.store, self.stub = service, service.store, ReviewServiceStub(service.channel)

    def ask(self, data=None, criteria=TWO, *, author=None, inputs=None, **fields):
        """Each question is by an author of its own, unless one is named."""
        author = author or random_id("agent")
        fields = {
            "run_id": random_id("run"),
            "agent_id": author,
            "author_identity": f"sha256:{author}",
            "subject": review_pb2.REVIEW_SUBJECT_OUTPUT,
            "kind": "image",
        } | fields
        question = review_pb2.Question(
            files=[self.store.put_named("work", encoded(scene()) if data is None else data)],
            inputs=[
                self.store.put_named(f"inputs/{name}.png", each) for name, each in (inputs or {}).items()
            ],
            rubric_id="photo",
            rubric_digest=self.store.put(yaml.safe_dump({"criteria": criteria}).encode()),
            **fields,
        )
        with plain_errors():
            return self.stub.RequestReview(review_pb2.RequestReviewRequest(question=question)).review

    def answer(self, review, by=ANA, met=True, **changes):
        """`met` is for all open criteria, or has a finding for each of some."""
        found = met if isinstance(met, dict) else {each.id: met for each in review.open_criteria}
        fields = {
            "reviewer": by,
            "file_digests": [review.question.files[0].digest],
            "rubric_digest": review.question.rubric_digest,
            "criteria": [review_pb2.CriterionResult(id=name, met=each) for name, each in found.items()],
            "covered": ["image_seen"],
        }
        request = review_pb2.DecideRequest(review_id=review.id, answer=review_pb2.Answer(**fields | changes))
        with plain_errors():
            return self.stub.Decide(request).review

    def fail(self, review, ordinal, **fields):
        fields = {"reviewer": review.assigned_to, "failure": "crashed"} | fields
        report = review_pb2.ReportFailureRequest(review_id=review.id, ordinal=ordinal, **fields)
        return self.stub.ReportFailure(report).review

    def now(self, review):
        return self.stub.AwaitReview(review_pb2.AwaitReviewRequest(review_id=review.id)).review
