"""Puts the commands together, everyday ones first, and turns errors into exit statuses."""

import io
import sys
from typing import Annotated

import typer

from counterfoil.cli import (
    authorize,
    baseline,
    compare,
    credentials,
    decide,
    demo,
    doctor,
    guard,
    init,
    ledger,
    rejudge,
    repair,
    review,
    run,
    runs,
    schema,
    serve,
    ui,
    validate,
)
from counterfoil.cli.eval import evaluate
from counterfoil.cli.options import HomeOption, ServerOption, Status, given_first
from counterfoil.errors import CounterfoilError, InputError

app = typer.Typer(
    help="Evaluate AI agents whose actions cost money, and keep a stub for every purchase.",
    epilog="New here? `counterfoil demo` shows it all, with no account and at no cost.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    home: HomeOption = None,
    server: ServerOption = None,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    given_first.home, given_first.server = home, server


app.command()(demo.demo)
app.command(context_settings=guard.SETTINGS)(guard.guard)
app.command()(init.init)
app.command("eval")(evaluate)
app.command()(validate.validate)
app.command()(doctor.doctor)
app.command()(authorize.authorize)
app.command()(run.run)
app.command()(run.resume)
app.command()(ui.ui)
app.command()(runs.runs)
app.command()(runs.report)
app.command()(compare.compare)
app.command()(repair.repair)
app.command()(repair.rerun_failed)
app.command()(rejudge.rejudge)
app.command()(runs.inspect)
app.command()(schema.schema)
app.command()(serve.serve)
app.command()(serve.migrate)
app.command()(credentials.credentials)
app.add_typer(ledger.app, name="ledger")
app.add_typer(review.app, name="review")
app.add_typer(decide.app, name="decide")
app.add_typer(baseline.app, name="baseline")
app.add_typer(ui.token_app, name="token")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is no reason to lose a result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="counterfoil")
    except (CounterfoilError, OSError) as error:
        from counterfoil.reports.safe_text import printable_lines

        print(printable_lines(str(error)), file=sys.stderr)
        sys.exit(Status.BAD_INPUT if isinstance(error, InputError) else Status.INCONCLUSIVE)
