"""`rejudge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli.options import HomeOption, JsonOption, RunArgument, ServerOption, Target
from counterfoil.errors import CounterfoilError

if TYPE_CHECKING:
    from counterfoil.reports.folder import RunFolder
    from counterfoil.v1.review_pb2 import Review

_MOST_SHOWN = 20
_NEEDS = ("dispatcher", "judge", "review")


def _show_changes(run: "RunFolder") -> None:
    from counterfoil.cli import output
    from counterfoil.reports import formatting
    from counterfoil.reports.safe_text import printable

    pairs = zip(run.again(run.number - 1).judgments, run.judgments, strict=True)
    changed = [(old, new) for old, new in pairs if (old.verdict, old.score) != (new.verdict, new.score)]
    moved = f"{output.pluralize(len(changed), 'trial')} changed" if changed else "no verdict or score changed"
    output.say(printable(f"Judgment {run.number} of run {run.manifest.run_id}: {moved}."), "bold")
    for pair in changed[:_MOST_SHOWN]:
        before, after = (
            f"{formatting.verdict_word(each)} {formatting.format_score(each.score)}" for each in pair
        )
        output.say(printable(f"  {formatting.trial_name(run, pair[1])}: {before} -> {after}"))
    if more := changed[_MOST_SHOWN:]:
        output.say(f"  and {len(more):,} more")


def after_review(target: Target, review: "Review", *, quietly: bool) -> int | None:
    """The number of the judgment that the answer gave, if a sealed run was waiting for it."""
    if not review.question.after:
        return None
    from counterfoil.cli import evaluation, output
    from counterfoil.worker.rejudge import rejudge_after_review

    run_id = review.question.run_id
    try:
        with target.connect(*_NEEDS) as connection:
            judged = rejudge_after_review(connection, run_id)
    except CounterfoilError as error:
        output.warn(f"The answer is kept, but the run was not judged again: {error}")
        output.warn(f"Judge it with: counterfoil rejudge {run_id}{target.flags()}")
        return None
    if judged and not quietly:
        _show_changes(judged)
        evaluation.show_report_path(judged)
    return judged.number if judged else None


def rejudge(
    run: RunArgument,
    suite: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A suite's file, or its project's folder. Default: the stored suite."
        ),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Judge a run again, with no agent and no purchase.

    The new judgment stands beside the old, in the run's folder. It exits as the run's gate says.
    """
    from counterfoil.cli import gating
    from counterfoil.worker import comparing
    from counterfoil.worker import rejudge as rejudging

    target = Target(home, server)
    # A mistyped path need not wait for services.
    comparing.present_folder(target.find_home(), run)
    with target.connect(*_NEEDS) as connection:
        judged = rejudging.rejudge(connection, comparing.folder_of(connection, run), suite)
        if not as_json:
            _show_changes(judged)
        status = gating.conclude(connection, judged, as_json=as_json)
    raise typer.Exit(status)
