"""`repair` and `rerun-failed`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from counterfoil.cli.options import (
    BudgetOption,
    HomeOption,
    JsonOption,
    RunArgument,
    ServerOption,
    Status,
    Target,
    amount_of,
)
from counterfoil.cli.run import (
    MODE_HELP,
    PROFILE_HELP,
    AgentsOption,
    CasesOption,
    DryRunOption,
    PartialOption,
)
from counterfoil.errors import InputError
from counterfoil.v1 import kinds

_Kind = Literal["repair_delta", "comparable_baseline"]


def _allotment(given: list[str]) -> dict[str, int]:
    found = {}
    for each in given:
        kind, _, slots = each.partition("=")
        if not (slots.isascii() and slots.isdigit() and len(slots) < 8) or kind in found:
            raise InputError(f"--allot {each}: give each kind once, with a number, as in --allot video=1.")
        found[kind] = int(slots)
    return found


def _start(
    run: str,
    kind: str,
    target: Target,
    asked: dict[str, Any],
    *,
    as_json: bool,
    budget_micros: int | None = None,
) -> Status:
    """What is not `asked` for is as it was in the parent."""
    from dataclasses import replace

    from counterfoil.cli import evaluation, output
    from counterfoil.project.evaluation import check_agents, evaluation_of_run
    from counterfoil.project.load import Project
    from counterfoil.worker.child_runs import rerun_options
    from counterfoil.worker.execute import NothingLeft

    with target.connect() as connection:
        spec, options = rerun_options(connection, Path(run).name, kind)
        if asked.get("mode") == kinds.HOST_CONTROLLED:
            options = replace(options, profile=kinds.LIVE_DIAGNOSTIC)
        options = replace(options, **{name: value for name, value in asked.items() if value})
        if spec.evaluation_profile == kinds.OPEN:
            project, suite = evaluation_of_run(connection.home, options.parent_run_id, spec)
            if kind != kinds.RERUN_FAILED or (budget_micros is None and not options.dry_run):
                raise InputError(
                    "An evaluation's trials are run again from their start, on a budget of their own: "
                    f"counterfoil rerun-failed {options.parent_run_id} --budget AMOUNT{target.flags()}"
                )
            options = replace(options, budget_micros=budget_micros, concurrency=spec.concurrency)
            check_agents(
                project, suite.registry, project.agent_ids(options.agent_ids), list(suite.registry.cases)
            )
        elif budget_micros is not None:
            raise InputError("--budget is for an evaluation's run. A suite's caps are set by `authorize`.")
        else:
            project = Project.nearest()
            suite = project.suite(spec.suite_id)
        try:
            return evaluation.start(connection, project, suite, options, target, as_json=as_json)
        except NothingLeft as done:
            output.say(str(done), errors=as_json)
            if as_json:
                output.print_json({"run_id": None, "path": None, "trials": []})
            return Status.PASSED


def repair(
    run: RunArgument,
    kind: Annotated[
        _Kind, typer.Option(help="Run what is left, or start everyone again from the original inputs.")
    ] = "repair_delta",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the change manifest.")] = "",
    allot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND=N", help="Slots for each lane, reserve included. Default: unused first tries."
        ),
    ] = None,
    golden: Annotated[
        bool, typer.Option("--golden", help="Test steps alone, on the suite's golden inputs.")
    ] = False,
    agent: AgentsOption = None,
    case: CasesOption = None,
    mode: Annotated[str | None, typer.Option(metavar="M", help=MODE_HELP)] = None,
    profile: Annotated[str | None, typer.Option(metavar="P", help=PROFILE_HELP)] = None,
    dry_run: DryRunOption = False,
    partial: PartialOption = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Run what is left of a run, as a new one. Approved outputs are not bought again."""
    asked = {
        "reason": reason,
        "allotted": _allotment(allot or []),
        "golden": golden,
        "agent_ids": agent,
        "case_ids": case,
        "mode": mode,
        "profile": profile,
        "dry_run": dry_run,
        "partial": partial,
    }
    raise typer.Exit(_start(run, kind, Target(home, server), asked, as_json=as_json))


def rerun_failed(
    run: RunArgument,
    budget: BudgetOption = None,
    agent: AgentsOption = None,
    case: CasesOption = None,
    dry_run: DryRunOption = False,
    partial: PartialOption = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Run the trials that did not pass from their start, as a new run. Their items are bought anew."""
    asked = {"agent_ids": agent, "case_ids": case, "dry_run": dry_run, "partial": partial}
    target, micros = Target(home, server), amount_of("--budget", budget)
    raise typer.Exit(_start(run, kinds.RERUN_FAILED, target, asked, as_json=as_json, budget_micros=micros))
