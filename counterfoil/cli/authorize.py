"""`authorize`."""

from typing import Annotated

import typer

from counterfoil.cli.options import (
    ByOption,
    HomeOption,
    JsonOption,
    ServerOption,
    SuiteArgument,
    Target,
    amount_of,
)


def authorize(
    suite: SuiteArgument,
    total: Annotated[
        str, typer.Option(metavar="AMOUNT", help="The most that all its runs together may spend.")
    ],
    per_agent: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Default: equal shares of the total.")
    ] = None,
    per_call: Annotated[str | None, typer.Option(metavar="AMOUNT", help="The most for one request.")] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this agent. May be repeated.")
    ] = None,
    reviewed_code: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="A content-refusal code that is not to freeze a channel."),
    ] = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Allow a suite's agents to spend, up to a cap.

    Given again, it sets new caps. What was charged or is held still counts against them.
    """
    from counterfoil.cli import balances, output
    from counterfoil.project.load import Project
    from counterfoil.rpc import ledger
    from counterfoil.v1.ledger_pb2 import Authorization

    target, project = Target(home, server), Project.nearest(suite)
    suite_id = project.suite(suite).registry.suite_id
    consent = Authorization(
        subject=f"suite:{suite_id}",
        participants=project.agent_ids(agent or []),
        currency=project.config.currency,
        total_micros=amount_of("--total", total) or 0,
        per_agent_micros=amount_of("--per-agent", per_agent),
        per_call_micros=amount_of("--per-call", per_call),
        reviewed_codes=reviewed_code or [],
    )
    decision = ledger.new_decision(by)
    with target.connect("ledger", project=project.root) as connection:
        balance = ledger.authorize(connection, consent, decision)
    if as_json:
        output.print_json(balances.balance_json(balance))
        return
    output.say(f"Authorized by {decision.decided_by}.")
    balances.show_balance(balance)
    output.say(f"\nNext: counterfoil run {suite_id}{target.flags()}")
