"""`run` and `resume`."""

from typing import Annotated, Literal

import typer

from counterfoil.cli import gating
from counterfoil.cli.options import (
    BudgetOption,
    ByOption,
    HomeOption,
    JsonOption,
    RunArgument,
    ServerOption,
    SuiteArgument,
    Target,
    amount_of,
)

Trigger = Literal["manual", "manual_suite", "manual_case", "scheduled"]
_WEEK = 7 * 24 * 3600
MODE_HELP = "Who makes the paid calls: agent_native or host_controlled_repair."
PROFILE_HELP = "full refuses to start unless all is ready; live_diagnostic runs what is."

AgentsOption = Annotated[
    list[str] | None, typer.Option("--agent", metavar="ID", help="Only this agent. May be repeated.")
]
CasesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--case", metavar="ID", help="Only this case, with those that it takes inputs from. May be repeated."
    ),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show purchases, reviews and assertions; start nothing.")
]
PartialOption = Annotated[
    bool, typer.Option("--partial", help="Start though the authorization may fall short.")
]


def run(
    context: typer.Context,
    suite: SuiteArgument,
    agent: AgentsOption = None,
    case: CasesOption = None,
    repeat: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Repetitions of each case.")
    ] = 1,
    mode: Annotated[str, typer.Option(metavar="M", help=MODE_HELP)] = "agent_native",
    profile: Annotated[str, typer.Option(metavar="P", help=PROFILE_HELP)] = "live_diagnostic",
    dry_run: DryRunOption = False,
    partial: PartialOption = False,
    min_pass_rate: gating.MinPassRateOption = None,
    baseline: gating.BaselineOption = None,
    margin: gating.MarginOption = None,
    inconclusive: gating.InconclusiveOption = None,
    trigger: Annotated[Trigger, typer.Option(help="What started the run.")] = "manual",
    timeout: Annotated[
        float, typer.Option(min=0.1, max=_WEEK, metavar="S", help="Seconds for one turn.")
    ] = 900,
    idle_timeout: Annotated[
        float, typer.Option(min=0.1, max=_WEEK, metavar="S", help="Seconds of silence.")
    ] = 300,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Run a suite, and judge it.

    Exits 0 if every trial passed, 1 if any failed, and 3 if none failed but some could not be judged
    or wait for a person. --min-pass-rate and --baseline set another gate.
    """
    from counterfoil.home import project_of

    target, root = Target(home, server), project_of(suite)
    context.with_resource(target.head_start(root))

    from counterfoil.cli import evaluation
    from counterfoil.project.load import Project
    from counterfoil.project.passable import check_passable
    from counterfoil.worker.create_run import RunOptions
    from counterfoil.worker.gate.settle import GateRequest

    project = Project.at(root)
    local = project.suite(suite)
    options = RunOptions(
        agent_ids=project.agent_ids(agent or []),
        case_ids=local.registry.with_dependencies(case or []),
        repetitions=repeat,
        mode=mode,
        profile=profile,
        trigger=trigger,
        turn_timeout_seconds=timeout,
        idle_timeout_seconds=idle_timeout,
        dry_run=dry_run,
        partial=partial,
        gate=GateRequest(min_pass_rate, baseline, margin, inconclusive),
    )
    # What is wrong with the files or the flags is said without waiting for any service.
    options.gate.policy(trigger)
    project.check_commands(options.agent_ids)
    buying = {case_id: local.expected[case_id] for case_id, *_ in local.registry.purchases(options.case_ids)}
    check_passable(local.registry, buying)
    if not dry_run:
        project.providers.read_keys()
    with target.connect(project=project.root) as connection:
        raise typer.Exit(evaluation.start(connection, project, local, options, target, as_json=as_json))


def resume(
    run: RunArgument,
    budget: BudgetOption = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Go on with an interrupted or paused run. Nothing is bought again.

    --budget gives an evaluation's run a new total, against which all that it has spent still counts.
    """
    from pathlib import Path

    from counterfoil.cli import evaluation, output
    from counterfoil.worker.execute import attached
    from counterfoil.worker.resume import reopen, resumable_run
    from counterfoil.worker.runner_process import standing_by

    target, budget_micros = Target(home, server), amount_of("--budget", budget)
    with target.connect() as connection:
        found, project = resumable_run(connection, Path(run).name)
        with (
            attached(connection, project, found.suite_id, output.warn) as binding,
            standing_by(connection, project, found.agent_ids, binding.id) as runner,
        ):
            reopen(connection, found, budget_micros, by)
            folder = evaluation.evaluate(connection, project, found, runner, target)
        raise typer.Exit(gating.conclude(connection, folder, as_json=as_json))
