"""Sees to one run's reviews. Its commands and models come to the review service as a person does."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TypeVar

from counterfoil.errors import CounterfoilError, Unavailable
from counterfoil.identity import random_id
from counterfoil.project.load import Project
from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1 import review_pb2 as pb
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.v1.names import word_of
from counterfoil.v1.run_pb2 import Manifest
from counterfoil.worker.reviewers import webhook
from counterfoil.worker.reviewers.command import CommandReviewers
from counterfoil.worker.reviewers.findings import ReviewerFailed

T = TypeVar("T")

_PAUSE_SECONDS = 0.5


class _Closed(Exception):
    """The command is ending. Whatever still waits is taken up by a resume, or by a person."""


class _Desk:
    def __init__(
        self,
        connection: Connection,
        project: Project,
        run: Run,
        binding_id: str,
        on_trouble: Callable[[str], None],
        flags: str,
    ) -> None:
        self._connection = connection
        self._project = project
        self._run = run
        self._binding_id = binding_id
        self._on_trouble = on_trouble
        self._flags = flags
        self._hook = webhook.Hook.of(project.loaded)
        self._commands = CommandReviewers(connection.artifacts, project.root)
        # Each review with whose turn it was, or with "" for a person's.
        self._taken: set[tuple[str, str]] = set()
        self._taking = threading.Lock()
        self._announcing: list[threading.Thread] = []
        self._watch = pb.WatchReviewsRequest(run_id=run.run_id, wait_seconds=LONG_POLL_SECONDS)
        self._closing = threading.Event()

    @cached_property
    def _manifest(self) -> Manifest:
        return self._connection.artifacts.read_record(self._run.manifest_digest, Manifest)

    def start(self) -> None:
        self._spawn(self._serve)

    def announce_the_rest(self) -> None:
        """A run can end on a review that has only just come to need a person."""
        wanted = pb.WatchReviewsRequest(run_id=self._run.run_id, after_revision=self._watch.after_revision)
        while reviews := self._connection.review.WatchReviews(wanted).reviews:
            wanted.after_revision = reviews[-1].revision
            for review in reviews:
                if review.needs_person:
                    self._take(review)
        for thread in list(self._announcing):
            thread.join(webhook.SECONDS)

    def close(self) -> None:
        self._closing.set()
        self._commands.close()

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except _Closed:
                pass
            except Exception as error:
                # Once it is closing, so are the channels that its threads use.
                if not self._closing.is_set():
                    self._on_trouble(f"Reviewing stopped: {error}. See: counterfoil review list{self._flags}")
                    raise

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _patiently(self, call: Callable[[], T]) -> T:
        """A service that is away is no failure of a reviewer, and loses no answer that was paid for."""
        while not self._closing.is_set():
            try:
                with plain_errors():
                    return call()
            except Unavailable as error:
                if not self._closing.wait(_PAUSE_SECONDS):
                    self._on_trouble(f"Reviews must wait: {error}")
        raise _Closed

    def _serve(self) -> None:
        while True:
            for review in self._patiently(lambda: self._connection.review.WatchReviews(self._watch)).reviews:
                self._take(review)
                self._watch.after_revision = review.revision

    def _take(self, review: pb.Review) -> None:
        """Each turn gets a thread, so that one participant's review never holds up another's."""
        with self._taking:
            if (review.id, review.assigned_to) in self._taken:
                return
            if review.needs_person:
                self._announcing.append(self._spawn(partial(self._announce, review)))
            elif review.assigned_to:
                self._spawn(partial(self._see_to, review))
            else:
                return
            self._taken.add((review.id, review.assigned_to))

    def _announce(self, review: pb.Review) -> None:
        question, command = review.question, f"counterfoil review show {review.id}{self._flags}"
        what = f"The {word_of(pb.ReviewSubject, question.subject)} of {question.case_id}/{question.item_id}"
        if question.open_case:
            # There may be thousands, and no trial waits for one.
            self._on_trouble(f"Outputs wait for a person to review them. Type: counterfoil ui{self._flags}")
        else:
            self._on_trouble(f"{what} waits for a person to review it. Type: {command}")
        claim = pb.ClaimAnnouncementRequest(review_id=review.id, key=random_id("key"))
        if self._hook and self._patiently(lambda: self._connection.review.ClaimAnnouncement(claim)).granted:
            try:
                self._hook.send(review, command)
            except Unavailable as error:
                self._on_trouble(f"The webhook was not told of {review.id}: {error}. The review still waits.")

    def _see_to(self, review: pb.Review) -> None:
        name = review.assigned_to
        while review.assigned_to == name:
            try:
                answer = self._patiently(partial(self._answer, review))
                decision = pb.DecideRequest(review_id=review.id, answer=answer)
                review = self._patiently(partial(self._connection.review.Decide, decision)).review
            except (CounterfoilError, OSError) as error:
                failed = error if isinstance(error, ReviewerFailed) else ReviewerFailed(str(error))
                review = self._report(review, failed)

    def _report(self, review: pb.Review, failed: ReviewerFailed) -> pb.Review:
        # What it said may hold half of a surrogate pair, which no record can.
        why = f'reviewer "{review.assigned_to}" failed: {failed}'.encode(errors="replace").decode()
        report = pb.ReportFailureRequest(
            review_id=review.id,
            reviewer=review.assigned_to,
            failure=why,
            ordinal=review.failures + 1,
            final=failed.final,
        )
        review = self._patiently(lambda: self._connection.review.ReportFailure(report)).review
        if review.status == pb.REVIEW_STATUS_WAITING:
            self._on_trouble(f"On {review.id}, {why}")
        if review.assigned_to:
            self._closing.wait(failed.pause_seconds or _PAUSE_SECONDS)
        return review

    def _answer(self, review: pb.Review) -> pb.Answer:
        entry = self._project.config.reviewers[review.assigned_to]
        if entry.command:
            return self._commands.answer(review, entry)
        from counterfoil.worker.reviewers.model import ModelReviewers

        models = ModelReviewers(
            self._connection, self._project.setup, self._manifest, self._binding_id, closer=self._patiently
        )
        return models.answer(review, entry)


@contextmanager
def reviewing(
    connection: Connection,
    project: Project,
    run: Run,
    binding_id: str,
    on_trouble: Callable[[str], None],
    flags: str = "",
) -> Iterator[None]:
    """`flags` is what a suggested command needs in order to find the same records."""
    desk = _Desk(connection, project, run, binding_id, on_trouble, flags)
    desk.start()
    try:
        yield
        desk.announce_the_rest()
    finally:
        desk.close()
