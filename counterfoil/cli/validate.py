"""`validate`."""

from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli.options import HomeOption, JsonOption, ServerOption


def _validate_evaluation(path: Path, *, as_json: bool) -> None:
    from counterfoil.cli import output
    from counterfoil.project.evaluation import check_agents, load_evaluation

    project, suite = load_evaluation(path)
    registry, agent_ids = suite.registry, project.agent_ids([])
    check_agents(project, registry, agent_ids, list(registry.cases))
    project.check_commands(agent_ids)
    if as_json:
        found = {"suite_id": registry.suite_id, "cases": len(registry.cases), "assertions": suite.assertions}
        unplanned = {"purchases": None, "greatest_cost": None}
        output.print_json({"ok": True, "currency": project.config.currency, "suites": [found | unplanned]})
        return
    output.say(
        f"{path}: {output.pluralize(len(registry.cases), 'sample')}, "
        f"{output.pluralize(len(agent_ids), 'agent')}."
    )
    output.say("All is in order.", "green")


def validate(
    suite: Annotated[
        str | None,
        typer.Argument(metavar="[SUITE]", help="A suite, or an evaluation file. Default: every suite."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Check an evaluation file, or counterfoil.yaml and the suites. Nothing is started or sent."""
    from counterfoil.cli import output
    from counterfoil.home import CONFIG_FILE
    from counterfoil.money import format_amount
    from counterfoil.project.evaluation import is_evaluation_file
    from counterfoil.project.load import Project
    from counterfoil.project.passable import check_passable, check_passable_by
    from counterfoil.project.staged_estimate import planned_purchases

    if suite and is_evaluation_file(suite):
        _validate_evaluation(Path(suite), as_json=as_json)
        return
    project, found = Project.nearest(suite), []
    project.check_commands(list(project.config.agents))
    currency = project.config.currency
    lines = [
        f"{CONFIG_FILE}: {output.pluralize(len(project.config.providers), 'provider')}, "
        f"{output.pluralize(len(project.config.agents), 'agent')}."
    ]
    for name in [suite] if suite else project.suite_ids():
        local = project.suite(name)
        registry = local.registry
        check_passable(registry, local.expected)
        check_passable_by(registry, local.expected, project.config.agents)
        purchases = planned_purchases(project, registry, list(registry.cases))
        cost = format_amount(sum(each.greatest_micros for each in purchases))
        counts = {"case": len(registry.cases), "assertion": local.assertions, "purchase": len(purchases)}
        found.append(
            {"suite_id": registry.suite_id, "greatest_cost": cost} | {f"{k}s": n for k, n in counts.items()}
        )
        spelled = ", ".join(output.pluralize(number, noun) for noun, number in counts.items())
        lines.append(f"Suite {registry.suite_id}: {spelled}; at most {cost} {currency} for each agent.")
    if as_json:
        output.print_json({"ok": True, "currency": currency, "suites": found})
    else:
        output.say("\n".join(lines))
        output.say("All is in order.", "green")
