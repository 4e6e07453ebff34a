"""`doctor`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Status, Target

if TYPE_CHECKING:
    from counterfoil.v1.run_pb2 import ReadinessCheck

_STYLES = {"READY": "green", "BLOCKED": "red", "UNKNOWN": "yellow"}
_LISTED = 8
_NARROWEST = 30


def doctor(
    suite: Annotated[str | None, typer.Argument(metavar="[SUITE]", help="Default: every suite.")] = None,
    agent: Annotated[
        list[str] | None, typer.Option("--agent", metavar="ID", help="Only this agent. May be repeated.")
    ] = None,
    mode: Annotated[
        Literal["agent_native", "host_controlled_repair"], typer.Option(help="Who makes the paid calls.")
    ] = "agent_native",
    profile: Annotated[
        Literal["live_diagnostic", "full", "full_26"], typer.Option(help="With full, UNKNOWN fails too.")
    ] = "live_diagnostic",
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Try all that a run needs, and say how to mend what is blocked. Nothing is bought.

    Exits 1 if a check is blocked.
    """
    from counterfoil.cli import output
    from counterfoil.errors import InputError
    from counterfoil.identity import record_to_dict
    from counterfoil.project.evaluation import is_evaluation_file
    from counterfoil.project.load import Project
    from counterfoil.worker.readiness.examination import examine

    if suite and is_evaluation_file(suite):
        raise InputError(f"{suite} is an evaluation. Check it with: counterfoil validate {suite}")
    project = Project.nearest(suite)
    suites = [project.suite(name) for name in ([suite] if suite else project.suite_ids())]
    if not suites:
        raise InputError(f"There is no suite in {project.root / 'suites'}, so there is nothing to check.")
    agent_ids = project.agent_ids(agent or [])
    project.check_commands(agent_ids)
    found, statuses = [], set[str]()
    output.say("Trying each check. This takes some seconds, and buys nothing.", "dim", errors=True)
    with Target(home, server).connect("ledger", "submitter", project=project.root) as connection:
        for suite_id, findings in examine(connection, project, suites, agent_ids, mode, output.warn):
            statuses |= {check.status for check in findings.checks}
            checks = [record_to_dict(check) for check in findings.checks]
            found.append({"suite_id": suite_id, "isolation": findings.isolation, "checks": checks})
            if not as_json:
                _show(suite_id, findings.checks, agent_ids)
    full = statuses == {"READY"} and mode == "agent_native"
    ok = "BLOCKED" not in statuses if profile == "live_diagnostic" else full
    if as_json:
        output.print_json({"ok": ok, "full_profile": full, "suites": found})
    else:
        output.say(f"\n{_conclusion(statuses, full=full)}", "green" if ok else "red")
    raise typer.Exit(Status.PASSED if ok else Status.FAILED)


def _conclusion(statuses: set[str], *, full: bool) -> str:
    if full:
        return "All is ready, for the full profile too."
    if "BLOCKED" in statuses:
        return (
            "A run would leave out the blocked cases. They would count as invalid, and not against the agent."
        )
    return "Nothing is blocked. The full profile also needs agent_native, and every check READY."


def _show(suite_id: str, checks: list["ReadinessCheck"], agent_ids: list[str]) -> None:
    from textwrap import wrap

    from rich.text import Text

    from counterfoil.cli import output
    from counterfoil.reports.safe_text import printable

    console, widest = output.console(), max(len(check.name) for check in checks)
    output.say(f"\nSuite {suite_id}", "bold")
    for check in checks:
        head = Text.assemble((f"{check.status:<9}", _STYLES[check.status]), f"{check.name:<{widest}}  ")
        for said in _what_to_say(check, agent_ids):
            room = max(console.width - len(head), _NARROWEST)
            for line in wrap(printable(said), room, break_long_words=False, break_on_hyphens=False):
                console.print(head + line, soft_wrap=True)
                head = Text(" " * len(head))


def _what_to_say(check: "ReadinessCheck", agent_ids: list[str]) -> Iterator[str]:
    yield check.detail
    if check.status == "BLOCKED":
        cases = list(check.affected_cases)
        more = f" and {len(cases) - _LISTED:,} more" if len(cases) > _LISTED else ""
        whose = (
            "" if set(check.agent_ids) in (set(), set(agent_ids)) else f", for {', '.join(check.agent_ids)}"
        )
        yield f"Blocks: {', '.join(cases[:_LISTED]) or 'no case'}{more}{whose}. Owner: {check.owner}."
    if check.remedy:
        yield f"To mend: {check.remedy}"
