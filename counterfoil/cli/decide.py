"""`decide withdraw`, `lift-token-limit`, `new-cohort` and `list`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli.ledger_decisions import ReasonOption
from counterfoil.cli.options import ByOption, HomeOption, JsonOption, RunArgument, ServerOption, Target
from counterfoil.errors import InputError

if TYPE_CHECKING:
    from counterfoil.api.decisions import Proposal
    from counterfoil.rpc.connection import Connection

app = typer.Typer(
    help="Withdraw an agent, lift a token limit or start a new cohort, on a person's word.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

EvidenceOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The instruction, such as a message or a note. It is stored and hashed."
    ),
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the consequences, and record nothing.")]


@dataclass(frozen=True)
class _Signature:
    """What a person gives with any decision."""

    evidence: Path | None
    reason: str
    by: str | None
    dry_run: bool

    def __post_init__(self) -> None:
        if self.evidence is None and not self.dry_run:
            raise InputError(
                "Add --evidence FILE: the instruction that this rests on, such as a message or a note. "
                "It is kept with the decision.\nTo see only what the decision would do, add --dry-run."
            )


def _decide(connection: "Connection", proposal: "Proposal", signature: _Signature, as_json: bool) -> None:
    from counterfoil.api.decisions import (
        record,
    )
    from counterfoil.api.ledger import resolve
    from counterfoil.cli import decision_views, output
    from counterfoil.reports import ledger_rows
    from counterfoil.rpc import ledger

    if not as_json:
        decision_views.show_proposal(proposal)
    made = None
    if signature.evidence and not signature.dry_run:
        digest = resolve.store_evidence(connection, signature.evidence)
        signed = ledger.new_decision(signature.by, signature.reason, digest, signature.evidence)
        made = record(connection, proposal, signed)
    if as_json:
        output.print_json(proposal.as_json() | {"decision": made and ledger_rows.decision_json(made)})
    else:
        decision_views.show_outcome(made)


@app.command()
def withdraw(
    run: RunArgument,
    agent: Annotated[str, typer.Option(metavar="ID", help="The agent that leaves.")],
    evidence: EvidenceOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Take an agent out of an unfinished run.

    Its costs, holds and finished trials stay, and nobody gets its quota. It cannot be undone.
    """
    from counterfoil.api.decisions import (
        propose_withdrawal,
    )

    signature = _Signature(evidence, reason, by, dry_run)
    with Target(home, server).connect("ledger", "dispatcher") as connection:
        _decide(connection, propose_withdrawal(connection, Path(run).name, agent), signature, as_json)


@app.command()
def lift_token_limit(
    run: Annotated[
        str, typer.Argument(metavar="[RUN]", help="An unfinished run, or give --suite.", show_default=False)
    ] = "",
    suite: Annotated[
        str,
        typer.Option("--suite", metavar="SUITE", help="All its runs, where it says `total_tokens: null`."),
    ] = "",
    agent: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this agent. May be repeated.")
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this case. May be repeated.")
    ] = None,
    evidence: EvidenceOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Lift the token limit from now on, in one run or in a suite.

    Tokens are still counted, and every other limit stays. It cannot be undone.
    """
    from counterfoil.api.decisions import (
        propose_lift_in_run,
        propose_lift_in_suite,
    )

    if bool(run) == bool(suite):
        raise InputError("Say where the limit is lifted: give RUN or --suite SUITE, and not both.")
    signature, target = _Signature(evidence, reason, by, dry_run), Target(home, server)
    if run:
        with target.connect("ledger", "dispatcher") as connection:
            proposal = propose_lift_in_run(connection, Path(run).name, agent or [], case or [])
            _decide(connection, proposal, signature, as_json)
        return
    from counterfoil.project.load import Project

    project = Project.nearest(suite)
    proposal = propose_lift_in_suite(
        project.suite(suite).registry, project.agent_ids([]), project.agent_ids(agent or []), case or []
    )
    with target.connect("ledger", "dispatcher", project=project.root) as connection:
        _decide(connection, proposal, signature, as_json)


@app.command()
def new_cohort(
    evidence: EvidenceOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Give up recovering the old runs, and let all agents start afresh.

    Old UNKNOWNs keep their holds, and old costs still count against the caps. It cannot be undone.
    """
    from counterfoil.api.decisions import (
        propose_new_cohort,
    )

    signature = _Signature(evidence, reason, by, dry_run)
    with Target(home, server).connect("ledger", "dispatcher") as connection:
        _decide(connection, propose_new_cohort(connection), signature, as_json)


@app.command("list")
def list_(
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write their evidence here, as files.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """List all decisions, oldest first."""
    from counterfoil.api.ledger.save import save_evidence
    from counterfoil.cli import decision_views, output
    from counterfoil.reports import ledger_rows
    from counterfoil.v1.ledger_pb2 import ListDecisionsRequest

    with Target(home, server).connect("submitter" if save else "ledger") as connection:
        decisions = connection.ledger.ListDecisions(ListDecisionsRequest()).decisions
        saved = save_evidence(connection, decisions, save) if save else {}
    if as_json:
        output.print_json(
            [ledger_rows.decision_json(each) | {"saved": saved.get(each.id)} for each in decisions]
        )
    else:
        decision_views.show_decisions(decisions, saved)
