"""The `ledger` commands that read: `list`, `show`, `balance`, `history` and `export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli import ledger_decisions, ledger_fetch
from counterfoil.cli.ledger_decisions import SubmissionArgument
from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Target
from counterfoil.errors import InputError

app = typer.Typer(
    help="See what was bought, held and refused, and settle what is in doubt.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


class Records(StrEnum):
    SUBMISSIONS = "submissions"
    HISTORY = "history"
    MODEL_CALLS = "model-calls"
    REFUSALS = "refusals"


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


@app.command("list")
def list_(
    refused: Annotated[
        bool, typer.Option("--refused", help="List what was stopped before the network.")
    ] = False,
    model_calls: Annotated[
        bool, typer.Option("--model-calls", help="List calls to language models.")
    ] = False,
    run: Annotated[str, typer.Option(metavar="ID", help="Only this run or job.")] = "",
    agent: Annotated[str, typer.Option(metavar="ID", help="Only this agent.")] = "",
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """List submissions, oldest first."""
    from counterfoil.api.ledger.export import write_array
    from counterfoil.cli import ledger_views
    from counterfoil.reports import ledger_rows
    from counterfoil.v1.ledger_pb2 import Filter

    if refused and model_calls:
        raise InputError("Give --refused or --model-calls, not both.")
    what = Records.REFUSALS if refused else Records.MODEL_CALLS if model_calls else Records.SUBMISSIONS
    target = Target(home, server)
    with target.connect("ledger") as connection:
        rows = ledger_rows.rows(connection, what, Filter(run_id=run, agent_id=agent))
        if as_json:
            write_array(sys.stdout, rows)
        elif refused:
            ledger_views.show_refusals(list(rows))
        elif model_calls:
            ledger_views.show_model_calls(list(rows))
        else:
            ledger_views.show_submissions(list(rows), target)


@app.command()
def show(
    submission_id: SubmissionArgument,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write its outputs and evidence here, as files.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Show one submission with its history."""
    from counterfoil.api.ledger import resolve
    from counterfoil.api.ledger.save import save_files
    from counterfoil.cli import ledger_views, output
    from counterfoil.reports import ledger_rows

    target, saved = Target(home, server), None
    with target.connect("submitter" if save else "ledger") as connection:
        found = resolve.story(connection, submission_id)
        entries = list(ledger_rows.history(connection, found.history))
        if save:
            evidence = [entry["evidence"] for entry in entries if entry["evidence"]]
            saved = [str(path) for path in save_files(connection, found.submission, evidence, save)]
    if as_json:
        output.print_json(ledger_views.detail_json(found, entries) | {"saved": saved})
        return
    ledger_views.show_detail(found, entries, target)
    if saved is not None:
        output.say("".join(f"\nSaved {path}" for path in saved) or "\nIt has no stored output to save.")


@app.command()
def balance(as_json: JsonOption = False, home: HomeOption = None, server: ServerOption = None) -> None:
    """Show caps, charges and holds, and what is frozen."""
    from counterfoil.cli import balances, ledger_freezes, output
    from counterfoil.v1.ledger_pb2 import GetBalancesRequest, ListFreezesRequest

    target = Target(home, server)
    with target.connect("ledger") as connection:
        found = connection.ledger.GetBalances(GetBalancesRequest()).balances
        freezes = connection.ledger.ListFreezes(ListFreezesRequest()).freezes
    if as_json:
        output.print_json(
            {
                "authorizations": [balances.balance_json(each) for each in found],
                "freezes": [ledger_freezes.freeze_json(each) for each in freezes],
            }
        )
        return
    for index, each in enumerate(found):
        if index:
            output.say()
        balances.show_balance(each)
    if not found:
        output.say("Nothing is authorized, so nothing can be bought.")
    ledger_freezes.show_open(freezes, target)


app.command()(ledger_decisions.reconcile)
app.command()(ledger_decisions.write_off)
app.command()(ledger_decisions.resolve)
app.command()(ledger_decisions.unfreeze)
app.command()(ledger_fetch.fetch)


@app.command()
def history(as_json: JsonOption = False, home: HomeOption = None, server: ServerOption = None) -> None:
    """Show every hold, charge, freeze and decision.

    Nothing in it is ever changed, and its amounts add up to the balances.
    """
    from counterfoil.api.ledger.export import write_array
    from counterfoil.cli import ledger_history
    from counterfoil.reports import ledger_rows
    from counterfoil.rpc import ledger

    with Target(home, server).connect("ledger") as connection:
        rows = ledger_rows.history(connection, ledger.entries(connection))
        if as_json:
            write_array(sys.stdout, rows)
        else:
            ledger_history.show_history(rows)


@app.command()
def export(
    what: Annotated[Records, typer.Option(help="Which records.")] = Records.SUBMISSIONS,
    form: Annotated[
        Format | None, typer.Option("--format", help="Default: csv, unless FILE ends in .jsonl.")
    ] = None,
    path: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Default: standard output.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Write the records as CSV or as JSON Lines."""
    from counterfoil.api.ledger.export import write_array, write_csv, write_lines
    from counterfoil.cli import output
    from counterfoil.reports import ledger_rows
    from counterfoil.v1.ledger_pb2 import Filter

    if as_json and form and not path:
        raise InputError(f"--json and --format {form} both want standard output. Add --output FILE.")
    form = form or (Format.JSONL if path and path.suffix == ".jsonl" else Format.CSV)
    with Target(home, server).connect("ledger") as connection:
        rows = ledger_rows.rows(connection, what, Filter())
        if as_json and not path:
            write_array(sys.stdout, rows)
            return
        try:
            with open(
                path or sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=bool(path)
            ) as file:
                if form is Format.CSV:
                    count = write_csv(file, ledger_rows.columns(what), rows)
                else:
                    count = write_lines(file, rows)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"{path or 'The export'} cannot be written: {error.strerror}.") from None
    if as_json:
        output.print_json({"path": str(path), "format": form, "what": what, "rows": count})
    elif path:
        output.say(f"Wrote {output.pluralize(count, 'row')} to {path}")
