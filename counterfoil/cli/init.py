"""`init`."""

import math
import shlex
from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli.options import HomeOption, JsonOption, ServerOption
from counterfoil.errors import InputError

_EVALUATION = "ads"


def _enough_for(suite: str, folder: Path) -> int:
    """Whole units that pay for two runs, and at least 5. For a suite that buys nothing, 0."""
    from counterfoil.money import MICROS_PER_UNIT
    from counterfoil.project.load import Project
    from counterfoil.project.staged_estimate import planned_purchases

    project = Project.at(folder)
    registry = project.suite(suite).registry
    micros = sum(each.greatest_micros for each in planned_purchases(project, registry, list(registry.cases)))
    return max(5, math.ceil(2 * micros * len(project.config.agents) / MICROS_PER_UNIT)) if micros else 0


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Default: this folder.", show_default=False)
    ] = Path(),
    suite: Annotated[
        str, typer.Option(metavar="NAME", help="starter, demo, product-ads or incident-diagnosis.")
    ] = "starter",
    evaluation: Annotated[
        bool, typer.Option("--eval", help="Write an evaluation file, a spreadsheet and an ordinary agent.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Start a project to put your own photos and agent in."""
    from counterfoil.cli import output
    from counterfoil.project.templates import copy_project

    if evaluation and suite != "starter":
        raise InputError("--eval and --suite ask for different things. Give one of them.")
    suite = _EVALUATION if evaluation else suite
    files = copy_project(suite, folder)
    if as_json:
        output.print_json({"path": str(folder.resolve()), "suite_id": suite, "files": list(map(str, files))})
        return
    steps = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    if suite == _EVALUATION:
        output.say(f"Wrote {', '.join(map(str, files))} to {folder.resolve()}.")
        output.say("It runs as it is, on the practice provider, which costs nothing:\n")
        output.say(
            "\n".join(f"  {step}" for step in [*steps, f"counterfoil eval {suite}.yaml --budget 5"]), "bold"
        )
        output.say(f"\n{suite}.yaml says how to put in your own spreadsheet, agent and accounts.")
        return
    total = _enough_for(suite, folder)
    steps += [f"counterfoil authorize {suite} --total {total}"] if total else []
    steps += [f"counterfoil run {suite}"]
    output.say(f"Wrote {len(files)} files to {folder.resolve()}.")
    output.say(
        f"It runs as it is, {'on the practice provider, which costs' if total else 'and buys'} nothing:\n"
    )
    output.say("\n".join(f"  {step}" for step in steps), "bold")
    output.say(
        f"\ncounterfoil.yaml says how to put in your own {'photo, agent and accounts' if total else 'agent'}."
    )
