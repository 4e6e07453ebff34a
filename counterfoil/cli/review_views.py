"""Reviews as the terminal shows them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from counterfoil import clock
from counterfoil.cli import output
from counterfoil.cli.ledger_advice import explain, suggest
from counterfoil.reports.safe_text import printable, truncate
from counterfoil.rpc.reviews import needed_coverage, waits_for
from counterfoil.v1 import review_pb2 as pb
from counterfoil.v1.names import word_of

_MOST_BRIEF = 2000
_DEEDS = {
    "text_read": "read all of the text",
    "image_seen": "look at the whole image",
    "video_played": "play the video through",
    "audio_heard": "listen to all of its sound",
}


def deeds(coverage: Sequence[str]) -> str:
    return " and ".join(deed for word, deed in _DEEDS.items() if word in coverage)


def what(review: pb.Review) -> str:
    question = review.question
    return f"{word_of(pb.ReviewSubject, question.subject)} of {question.case_id}/{question.item_id}"


def approve_command(review: pb.Review, flags: str) -> str:
    return f"counterfoil review approve {review.id} --covered {','.join(needed_coverage(review))}{flags}"


def _who(review: pb.Review, name: str, kind: int) -> str:
    if kind == pb.REVIEWER_KIND_MEASUREMENT:
        return "measurement"
    stand_in = any(
        each.reviewer.stand_in for each in (review.answer, *review.answers) if each.reviewer.name == name
    )
    marks = [*(["a model"] if kind == pb.REVIEWER_KIND_MODEL else []), *(["a stand-in"] if stand_in else [])]
    return f"{name} ({', '.join(marks)})" if marks else name


def standing(review: pb.Review) -> str:
    if whom := waits_for(review):
        return f"waits for {whom}"
    if review.status == pb.REVIEW_STATUS_REVOKED:
        return "revoked"
    reviewer = review.answer.reviewer
    return f"{word_of(pb.ReviewStatus, review.status)} by {_who(review, reviewer.name, reviewer.kind)}"


def show_list(reviews: Sequence[pb.Review]) -> None:
    rows = (
        (
            each.id,
            each.question.run_id,
            what(each),
            "after" if each.question.after else "gate",
            standing(each),
            clock.spell_time(each.requested_at),
        )
        for each in reviews
    )
    output.console().print(output.table(("review", "run", "what", "timing", "status", "asked"), rows))


def _shape(exhibit: pb.Exhibit) -> str:
    if exhibit.problem or not exhibit.width:
        return exhibit.problem
    motion = f", {exhibit.seconds:g} s, {'with sound' if exhibit.audio else 'silent'}"
    return f"{exhibit.width}x{exhibit.height}{motion if exhibit.HasField('seconds') else ''}"


def _show_files(review: pb.Review, places: Mapping[str, Path]) -> None:
    shapes = {each.digest: _shape(each) for each in review.exhibits}
    for heading, refs in (("To review", review.question.files), ("Made from", review.question.inputs)):
        if refs:
            output.say(f"\n{heading}", "bold")
        for ref in refs:
            shape = f"  ({shapes[ref.digest]})" if shapes.get(ref.digest) else ""
            output.say(printable(f"  {places[ref.relative_path]}{shape}"))


def _show_rubric(review: pb.Review) -> None:
    output.say(f"\nRubric {review.question.rubric_id}", "bold")
    for found in review.answer.criteria or review.decided:
        by = _who(review, found.decided_by, found.decided_by_kind)
        words = f"{found.id}: {'met' if found.met else 'not met'}, by {by}. {found.note}"
        explain(words, "" if found.met else "red", indent=2)
    for each in review.open_criteria if waits_for(review) else ():
        explain(f"{each.id}: {each.text}", "yellow", indent=2)


def show_review(review: pb.Review, places: Mapping[str, Path], flags: str) -> None:
    explain(
        f"{review.id}: the {what(review)}. It {'' if waits_for(review) else 'was '}{standing(review)}.",
        "bold",
    )
    whose = "" if waits_for(review) else f", agent {review.question.agent_id}"
    explain(f"Run {review.question.run_id}{whose}. Asked {clock.spell_time(review.requested_at)}.")
    if remark := review.why_revoked or review.failure:
        explain(remark[:1].upper() + remark[1:], "yellow")
    output.say("\nThe task", "bold")
    explain(truncate(review.question.brief, _MOST_BRIEF), indent=2)
    _show_files(review, places)
    _show_rubric(review)
    if waits_for(review) and review.open_criteria:
        output.say()
        suggest(f"First {deeds(needed_coverage(review))}. If all is met", approve_command(review, flags))
        unmet = review.open_criteria[0].id if len(review.open_criteria) == 1 else "CRITERION"
        suggest("If not", f'counterfoil review reject {review.id} --criterion {unmet} --reason "..."{flags}')
