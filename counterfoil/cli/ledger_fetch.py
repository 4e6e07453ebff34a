"""`ledger fetch`: brings in a task or an output that can still be had."""

from typing import Annotated

import typer

from counterfoil.cli.ledger_decisions import EnvFileOption, SubmissionArgument
from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Status, Target
from counterfoil.errors import InputError


def fetch(
    submission_id: SubmissionArgument,
    env_file: EnvFileOption = None,
    wait: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, help="How long to wait for its task and downloads.")
    ] = 600,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Try again for a task or an output that is not stored.

    It only reads, with the key that the request was sent with, and buys nothing.
    """
    from counterfoil.api.ledger import resolve
    from counterfoil.api.ledger.lookups import lookups
    from counterfoil.cli import output
    from counterfoil.cli.ledger_advice import Advice, explain, suggest, warn
    from counterfoil.guard.providers import Variables
    from counterfoil.reports.submissions import submission_json
    from counterfoil.v1 import purchase_pb2
    from counterfoil.v1.names import name_of
    from counterfoil.v1.outputs import is_error_page

    def is_stored(submission: purchase_pb2.Submission, made: purchase_pb2.Output) -> bool:
        return bool(made.digest) and not is_error_page(submission, made)

    def is_whole(submission: purchase_pb2.Submission) -> bool:
        succeeded = submission.state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED
        outputs = submission.outputs
        return succeeded and bool(outputs) and all(is_stored(submission, each) for each in outputs)

    target = Target(home, server)
    advice, failure = Advice(target, env_file), ""
    with (
        target.connect("submitter") as connection,
        lookups(connection, Variables.read(env_file), warn) as reach,
    ):
        submission = resolve.story(connection, submission_id).submission
        if submission.state == purchase_pb2.SUBMISSION_STATE_UNKNOWN:
            raise InputError(
                f"{submission.id} is UNKNOWN, so it has no task or link to fetch.\n"
                f"Look it up with: {advice.command('reconcile', submission.id, keyed=True)}"
            )
        is_task = submission.state == purchase_pb2.SUBMISSION_STATE_ACKED
        if is_task or any(each.url and not is_stored(submission, each) for each in submission.outputs):
            output.say(f"Trying for up to {wait:,} s. --wait sets that.", "dim", errors=True)
            response = reach.fetch_outputs(submission, wait)
            submission = response.submission
            failure = response.failure or ("it is still under way" if response.under_way else "")
    lost = (each.lost for each in submission.outputs if each.lost)
    failure = "" if is_whole(submission) else failure or next(lost, submission.detail or "it has no output")
    if as_json:
        output.print_json(submission_json(submission) | {"failure": failure or None})
    else:
        explain(f"{submission.id} is {name_of(purchase_pb2.SubmissionState, submission.state)}.", "bold")
        if failure:
            explain(f"Not all of it is stored: {failure.rstrip('.')}.", "yellow", indent=2)
        if stored := sum(is_stored(submission, each) for each in submission.outputs):
            command = advice.command("show", submission.id, "--save", ".")
            suggest(f"{output.pluralize(stored, 'output')} stored. Save with", command, indent=2)
    if failure:
        raise typer.Exit(Status.INCONCLUSIVE)
