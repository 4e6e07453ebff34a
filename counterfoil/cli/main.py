"""Puts the commands together, everyday ones first, and turns errors into exit statuses."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from counterfoil.cli.options import HomeOption, ServerOption, Status, global_options
from counterfoil.command_hints import with_flags
from counterfoil.errors import CounterfoilError, InputError

# Where each is in this package, and its line in the list.
COMMANDS = {
    "demo": ("demo:demo", "See the whole product work: no account, no cost."),
    "guard": ("guard:guard", "Run any program with a budget, and never pay twice."),
    "init": ("project:init", "Start a project to put your own photos and agent in."),
    "eval": ("run:evaluate", "Run agents over a dataset, within a budget."),
    "prices": ("prices:prices", "Show what a model will be held at."),
    "validate": ("project:validate", "Check an evaluation file or a project."),
    "doctor": ("doctor:doctor", "Try all that a run needs."),
    "authorize": ("ledger.commands:authorize", "Allow a suite's agents to spend, up to a cap."),
    "run": ("run:run", "Run a suite, and judge it."),
    "resume": ("run:resume", "Go on with an interrupted or paused run."),
    "watch": ("run:watch", "Follow a detached run to its end."),
    "cancel": ("run:cancel", "Stop a run and its spending."),
    "ui": ("console:ui", "Open the web console."),
    "runs": ("results:runs", "List runs, newest first."),
    "report": ("results:report", "Show a run's verdicts, and where its reports are."),
    "compare": ("compare:compare", "Compare two runs, or the agents of one."),
    "rank": ("rank:rank", "Rank agents by blind votes on their outputs."),
    "repair": ("run:repair", "Run what is left of a run, as a new one."),
    "rerun-failed": ("run:rerun_failed", "Run the trials that did not pass again."),
    "rejudge": ("results:rejudge", "Judge a run again, with no agent and no purchase."),
    "inspect": ("results:inspect", "Check a run's folder against its digests."),
    "prune": ("prune:prune", "Free the room that old media and workspaces take."),
    "schema": ("project:schema", "Write JSON Schemas of the YAML files."),
    "serve": ("serve:serve", "Run one service or a worker in the foreground."),
    "migrate": ("serve:migrate", "Bring a deployment's tables up to date."),
    "credentials": ("credentials:credentials", "Make a deployment's certificates and tokens."),
    "ledger": ("ledger.commands:app", "See what was bought, and settle what is in doubt."),
    "budget": ("budget:app", "Cap all that a project or a person spends."),
    "review": ("review:app", "See and answer what waits for a review."),
    "decide": ("decide:app", "Withdraw an agent, lift a token limit or start a cohort."),
    "baseline": ("compare:baseline_app", "Choose the run that later ones are held against."),
    "token": ("console:token_app", "Let people into the console."),
}
_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
}


def _note_project(project: str | None) -> None:
    if project is not None:
        global_options.project = project


_ProjectOption = Annotated[
    str | None,
    typer.Option(
        "--project",
        metavar="NAME",
        help="The project to work in. Default: COUNTERFOIL_PROJECT, else `project` in counterfoil.yaml.",
        callback=_note_project,
    ),
]


def _project_option() -> Any:
    def declaration(project: _ProjectOption = None) -> None: ...

    holder = typer.Typer(**_SETTINGS)
    holder.command()(declaration)
    (option,) = typer.main.get_command(holder).params
    # Its callback keeps the value, so no command has to take it.
    option.expose_value = False
    return option


def _add_project_option(command: Any) -> None:
    """To each command that can reach a deployment's records."""
    for each in getattr(command, "commands", {}).values():
        _add_project_option(each)
    names = [each.name for each in command.params]
    if "server" in names:
        command.params.insert(names.index("server") + 1, _project_option())


def load_command(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(":")
    found = getattr(import_module(f"counterfoil.cli.{module}"), attribute)
    holder = typer.Typer(**_SETTINGS)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name)
    else:
        # Whatever follows a guarded program's name is that program's, even without `--`.
        holder.command(name, context_settings={"allow_interspersed_args": name != "guard"})(found)
    command = typer.main.get_group(holder).commands[name]
    _add_project_option(command)
    return command


class _LazyGroup(TyperGroup):
    """Imports only the command that is run, since all of them together take a second."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    help="Evaluate AI agents whose actions cost money, and keep a stub for every purchase.",
    epilog="New here? `counterfoil demo` shows it all, with no account and at no cost.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    **_SETTINGS,
)
for _name, (_, _summary) in COMMANDS.items():
    app.command(_name, short_help=_summary)(lambda: None)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    home: HomeOption = None,
    server: ServerOption = None,
    project: _ProjectOption = None,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    global_options.home, global_options.server, global_options.project = home, server, project


def main() -> None:
    # Imports make many objects and no garbage. Searching them for cycles, as they are made and again at
    # exit, would take a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is no reason to lose a result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="counterfoil")
    except (CounterfoilError, OSError) as error:
        from counterfoil.reports.safe_text import printable_lines

        print(printable_lines(with_flags(str(error), global_options.flags)), file=sys.stderr)
        sys.exit(Status.BAD_INPUT if isinstance(error, InputError) else Status.INCONCLUSIVE)
