"""`review list`, `show`, `approve` and `reject`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli import rejudge
from counterfoil.cli.options import ByOption, HomeOption, JsonOption, ServerOption, Target
from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.rpc.connection import Connection
    from counterfoil.v1.review_pb2 import Review

app = typer.Typer(help="See and answer what waits for a review.", no_args_is_help=True)

ReviewArgument = Annotated[str, typer.Argument(metavar="REVIEW", help="A review's id, or the start of one.")]
CoveredOption = Annotated[
    list[str] | None,
    typer.Option(
        "--covered",
        metavar="WHAT,...",
        help="Your statement of what you took in whole: text_read, image_seen, video_played, audio_heard.",
    ),
]

_TABLE_ROWS = 50


def _words(given: list[str] | None) -> list[str]:
    return [word.strip() for each in given or [] for word in each.split(",") if word.strip()]


@app.command("list")
def list_reviews(
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Answered ones too, newest first.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="0: all. Default: 50, or all in JSON.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """List the reviews that wait, oldest first."""
    from counterfoil.cli import output, review_views
    from counterfoil.rpc.reviews import each_review, review_row
    from counterfoil.v1.dispatcher_pb2 import GetRunRequest
    from counterfoil.v1.review_pb2 import ListReviewsRequest

    target, most = Target(home, server), (limit if limit is not None or as_json else _TABLE_ROWS) or None
    wanted = ListReviewsRequest(only_waiting=not everything, newest_first=everything)
    with target.connect("review", *(["dispatcher"] if run else [])) as connection:
        if run:
            wanted.run_id = connection.dispatcher.GetRun(GetRunRequest(run_id=Path(run).name)).run.run_id
        reviews = each_review(connection, wanted)
        if as_json:
            output.print_json([review_row(each) for each in islice(reviews, most)])
            return
        shown, more = list(islice(reviews, most)), next(reviews, None)
    if not shown:
        output.say("There are no reviews." if everything else "No review is waiting.")
        return
    review_views.show_list(shown)
    if more:
        output.say("\nThere are more. See all with --limit 0.")
    output.say(f"\nOpen one with: counterfoil review show {shown[0].id}{target.flags()}")


@app.command()
def show(
    review_id: ReviewArgument,
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Where its folder goes. Default: in the home."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Write out a review's files for you to open, and show its rubric."""
    from counterfoil.cli import output, review_views
    from counterfoil.rpc import reviews as review_queue

    target = Target(home, server)
    with target.connect("review", "dispatcher") as connection:
        review = review_queue.find_review(connection, review_id)
        folder = (to or connection.home.root / "reviews").resolve() / review.id
        places = review_queue.write_out(connection, review, folder)
    if not as_json:
        review_views.show_review(review, places, target.flags())
        return
    question = review.question
    output.print_json(
        review_queue.review_row(review)
        | {
            "brief": question.brief,
            "files": [str(places[ref.relative_path]) for ref in question.files],
            "inputs": [str(places[ref.relative_path]) for ref in question.inputs],
            "cover": review_queue.needed_coverage(review),
        }
    )


def _conclude(target: Target, review: "Review", as_json: bool) -> None:
    from counterfoil.cli import output, review_views
    from counterfoil.rpc.reviews import review_row

    if not as_json:
        output.say(f"The {review_views.what(review)} is {review_views.standing(review)}.")
    judged = rejudge.after_review(target, review, quietly=as_json)
    if as_json:
        output.print_json(review_row(review) | {"new_judgment": judged})


def _unanswered(connection: "Connection", review_id: str) -> "Review":
    from counterfoil.cli.review_views import standing
    from counterfoil.rpc.reviews import find_review, waits_for

    review = find_review(connection, review_id)
    if not waits_for(review):
        raise InputError(f"{review.id} was already {standing(review)}. An answer is final.")
    if not review.open_criteria:
        raise InputError(f"The files of {review.id} are still being measured. Try again in a moment.")
    return review


@app.command()
def approve(
    review_id: ReviewArgument,
    covered: CoveredOption = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Kept with your answer.")] = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Find every open criterion met. Say with --covered what you took in."""
    from counterfoil.cli import review_views
    from counterfoil.rpc.ledger import new_decision
    from counterfoil.rpc.reviews import answer_as_person, needed_coverage

    target = Target(home, server)
    with target.connect("review") as connection:
        review = _unanswered(connection, review_id)
        if missing := [each for each in needed_coverage(review) if each not in _words(covered)]:
            raise InputError(
                f"To approve {review.id}, {review_views.deeds(missing)}, and say that you did.\n"
                f"Open it with: counterfoil review show {review.id}{target.flags()}\n"
                f"Then: {review_views.approve_command(review, target.flags())}"
            )
        name, findings = new_decision(by).decided_by, {each.id: True for each in review.open_criteria}
        review = answer_as_person(connection, review, name, findings, note=note, covered=_words(covered))
    _conclude(target, review, as_json)


@app.command()
def reject(
    review_id: ReviewArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What is wrong. The agent is told.")],
    criterion: Annotated[
        list[str] | None,
        typer.Option(metavar="ID,...", help="Those that are not met. Not needed if only one is open."),
    ] = None,
    covered: CoveredOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Find a criterion not met. A rejected output stays rejected for good."""
    from counterfoil.rpc.ledger import new_decision
    from counterfoil.rpc.reviews import answer_as_person

    if not reason.strip():
        raise InputError("--reason is empty. Say what is wrong.")
    target = Target(home, server)
    with target.connect("review") as connection:
        review = _unanswered(connection, review_id)
        still_open = [each.id for each in review.open_criteria]
        unmet = _words(criterion) or (still_open if len(still_open) == 1 else [])
        if not unmet or not set(unmet) <= set(still_open):
            raise InputError(f"Say with --criterion which is not met, of: {', '.join(still_open)}.")
        name, findings = new_decision(by).decided_by, dict.fromkeys(unmet, False)
        review = answer_as_person(connection, review, name, findings, note=reason, covered=_words(covered))
    _conclude(target, review, as_json)
