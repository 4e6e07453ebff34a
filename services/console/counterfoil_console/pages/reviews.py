"""The review queue. While a review waits, no page of it says whose work it is."""

import json
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request, Response
from google.protobuf.json_format import ParseError

from counterfoil.errors import CounterfoilError, InputError, NotFound
from counterfoil.formats.rubric import MAX_NOTE
from counterfoil.identity import record_from_json
from counterfoil.reports.render.html import ShownFile
from counterfoil.reports.reviews import subject_of
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.errors import plain_errors
from counterfoil.rpc.reviews import answer_as_person, find_review, needed_coverage
from counterfoil.v1 import review_pb2 as pb
from counterfoil.v1.ledger_pb2 import Page
from counterfoil.worker.rejudge import rejudge_after_review
from counterfoil_console.access import Anyone, ReviewerPosting, Visitor
from counterfoil_console.files import FileCache, inert, shown
from counterfoil_console.json_text import laid_out
from counterfoil_console.rendering import go_to, page
from counterfoil_console.state import TheConsole

router = APIRouter()

_REVIEWS_A_PAGE = 50
_MOST_TEXT_BYTES = 1 << 20
# Of a video, only the player's ranges count.
_STATED = ("text_read", "image_seen")


@dataclass(frozen=True)
class Piece:
    """One of the files that are to be approved."""

    file: ShownFile
    facts: pb.Exhibit
    text: str = ""
    # Why it cannot be taken in whole here.
    problem: str = ""


def _readable(text: str) -> str:
    try:
        return laid_out(json.loads(text))
    except (ValueError, RecursionError):
        return text


def _piece(files: FileCache, file: ShownFile, facts: pb.Exhibit) -> Piece:
    if facts.medium != "text":
        showable = file.form == facts.medium
        return Piece(
            file, facts, problem=facts.problem or ("" if showable else "a browser does not show its type")
        )
    text, whole = files.beginning(file.digest, _MOST_TEXT_BYTES)
    return Piece(file, facts, _readable(text), "" if whole else "it is too long to show whole")


def _queue(connection: Connection, run_id: str, size: int, token: str = "") -> pb.ListReviewsResponse:
    wanted = pb.ListReviewsRequest(
        run_id=run_id, only_needing_person=True, with_total=True, page=Page(size=size, token=token)
    )
    return connection.review.ListReviews(wanted)


def _link(review_id: str, run_id: str) -> str:
    return f"/reviews/{review_id}".rstrip("/") + (f"?{urlencode({'run': run_id})}" if run_id else "")


def _next_after(queue: pb.ListReviewsResponse, review: pb.Review) -> str:
    """Round the queue, so that one that is skipped comes again."""
    ids = [each.id for each in queue.reviews]
    place = ids.index(review.id) if review.id in ids else -1
    return next((each for each in [*ids[place + 1 :], *ids] if each != review.id), "")


@router.get("/reviews")
def queue_page(request: Request, console: TheConsole, _: Anyone, run: str = "", after: str = "") -> Response:
    connection = console.connection
    queue = _queue(connection, run, _REVIEWS_A_PAGE, after)
    waiting = pb.ListReviewsRequest(run_id=run, only_waiting=True, with_total=True, page=Page(size=1))
    elsewhere = max(connection.review.ListReviews(waiting).total - queue.total, 0)
    return page(request, "queue.html", queue=queue, elsewhere=elsewhere, link=_link, run_id=run)


@router.get("/reviews/{review_id}")
def review_page(request: Request, console: TheConsole, _: Anyone, review_id: str, run: str = "") -> Response:
    review = find_review(console.connection, review_id)
    queue, under = _queue(console.connection, run, _REVIEWS_A_PAGE), f"/reviews/{review.id}/files"
    question, next_id = review.question, _next_after(queue, review)
    facts = {each.digest: each for each in review.exhibits}
    return page(
        request,
        "review.html",
        review=review,
        is_open=review.status == pb.REVIEW_STATUS_WAITING,
        pieces=[
            _piece(console.files, shown(ref, under), facts[ref.digest]) for ref in question.files if facts
        ],
        inputs=[shown(ref, under) for ref in question.inputs],
        needs=needed_coverage(review),
        most_note=MAX_NOTE,
        waiting=queue.total,
        next_link=next_id and _link(next_id, run),
        run_id=run,
    )


@router.get("/reviews/{review_id}/files/{digest}/{name}")
def review_file(console: TheConsole, _: Anyone, review_id: str, digest: str, name: str) -> Response:
    question = find_review(console.connection, review_id).question
    if digest not in {ref.digest for ref in (*question.files, *question.inputs)}:
        raise NotFound("That file is no part of this review.")
    return inert(console.files.place_of(digest), name)


def _playback(review: pb.Review, reported: str) -> list[pb.Playback]:
    """With an entry for every video, the review service takes nothing about them on trust."""
    try:
        tracks = record_from_json(reported.encode(), pb.Answer).playback
    except ParseError:
        raise InputError("The player's record cannot be read. Load the page again.") from None
    return [
        *tracks,
        *(pb.Playback(file_digest=each.digest) for each in review.exhibits if each.medium == "video"),
    ]


def _judge_again(connection: Connection, visitor: Visitor, review: pb.Review) -> None:
    try:
        with plain_errors():
            rejudge_after_review(connection, review.question.run_id)
    except CounterfoilError as error:
        advice = f"An operator can run: counterfoil rejudge {review.question.run_id}"
        visitor.tell(f"Your answer is kept, but the run was not judged again. {error} {advice}", "invalid")


@router.post("/reviews/{review_id}")
def answer(
    request: Request,
    console: TheConsole,
    visitor: ReviewerPosting,
    review_id: str,
    approve: Annotated[bool, Form()],
    unmet: Annotated[list[str], Form(default_factory=list)],
    covered: Annotated[list[str], Form(default_factory=list)],
    note: Annotated[str, Form()] = "",
    playback: Annotated[str, Form()] = "{}",
    run: Annotated[str, Form()] = "",
) -> Response:
    connection = console.connection
    review = find_review(connection, review_id)
    if approve and unmet:
        raise InputError("A criterion is marked as not met, so this cannot be approved.")
    if not approve and not (unmet and note.strip()):
        raise InputError("To reject, mark a criterion that is not met, and say what is wrong.")
    findings = {each.id: True for each in review.open_criteria} if approve else dict.fromkeys(unmet, False)
    next_id = _next_after(_queue(connection, run, _REVIEWS_A_PAGE), review)
    answer_as_person(
        connection,
        review,
        visitor.name,
        findings,
        note=note.strip(),
        covered=[each for each in covered if each in _STATED],
        playback=_playback(review, playback),
    )
    what = f"{subject_of(review)} of {review.question.case_id}/{review.question.item_id}"
    visitor.tell(f"You {'approved' if approve else 'rejected'} the {what}.", "pass" if approve else "fail")
    if review.question.after:
        _judge_again(connection, visitor, review)
    return go_to(request, _link(next_id, run))
