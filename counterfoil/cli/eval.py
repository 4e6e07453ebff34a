"""`eval`."""

from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli import gating
from counterfoil.cli.options import (
    BudgetOption,
    ByOption,
    HomeOption,
    JsonOption,
    ServerOption,
    Target,
    amount_of,
)
from counterfoil.cli.run import AgentsOption, Trigger
from counterfoil.errors import InputError


def evaluate(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The evaluation file.", show_default=False)],
    budget: BudgetOption = None,
    agent: AgentsOption = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N samples.")] = None,
    case: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Only this sample. May be repeated.")
    ] = None,
    repeat: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Repetitions of each sample.")
    ] = 1,
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1, max=1000, metavar="N", help="The most trials at once. Default: the file's, or 20."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the cost, the first prompts and the checks; buy nothing.")
    ] = False,
    min_pass_rate: gating.MinPassRateOption = None,
    baseline: gating.BaselineOption = None,
    margin: gating.MarginOption = None,
    inconclusive: gating.InconclusiveOption = None,
    trigger: Annotated[Trigger, typer.Option(help="What started the run.")] = "manual",
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Run agents over a dataset, within a budget, and judge what they deliver.

    Exits 0 if every trial passed, 1 if any failed, and 3 if the run paused, or none failed but some
    could not be judged or wait for a person. --min-pass-rate and --baseline set another gate.
    """
    from counterfoil.home import nearest_project

    budget_micros = amount_of("--budget", budget)
    target = Target(home, server).for_project(nearest_project(file.resolve().parent))
    context.with_resource(target.head_start(None))

    from counterfoil.cli import evaluation
    from counterfoil.project.evaluation import check_agents, load_evaluation
    from counterfoil.worker.create_run import RunOptions
    from counterfoil.worker.gate.settle import GateRequest

    project, suite = load_evaluation(file)
    registry = suite.registry
    seconds = registry.limits(next(iter(registry.workflows))).minutes * 60
    options = RunOptions(
        agent_ids=project.agent_ids(agent or []),
        case_ids=registry.with_dependencies(case or [])[:limit],
        repetitions=repeat,
        trigger=trigger,
        turn_timeout_seconds=seconds,
        # An ordinary agent prints nothing while it waits for a video.
        idle_timeout_seconds=seconds,
        dry_run=dry_run,
        budget_micros=budget_micros,
        decided_by=by,
        concurrency=concurrency or 0,
        gate=GateRequest(min_pass_rate, baseline, margin, inconclusive),
    )
    # What is wrong with the files or the flags is said without waiting for any service.
    options.gate.policy(trigger)
    check_agents(project, registry, options.agent_ids, options.case_ids)
    project.check_commands(options.agent_ids)
    if not dry_run:
        if budget_micros is None:
            raise InputError(
                "Say how much this run may spend, as in: --budget 5\nTo see what it can cost, add: --dry-run"
            )
        project.providers.read_keys()
    with target.connect() as connection:
        raise typer.Exit(evaluation.start(connection, project, suite, options, target, as_json=as_json))
