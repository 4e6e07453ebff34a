"""A gate's options, and the end of every command that judges a run."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from counterfoil.cli.options import Status

if TYPE_CHECKING:
    from counterfoil.reports.folder import RunFolder
    from counterfoil.rpc.connection import Connection
    from counterfoil.v1.comparison_pb2 import Gate

MinPassRateOption = Annotated[
    float | None,
    typer.Option(
        "--min-pass-rate", metavar="SHARE", help="Each agent must pass this share of its trials. Default: 1."
    ),
]
BaselineOption = Annotated[
    str | None, typer.Option("--baseline", metavar="RUN", help="Gate against this run: an id or a folder.")
]
MarginOption = Annotated[
    float | None,
    typer.Option(
        "--margin", metavar="SHARE", help="How far below the baseline's a pass rate may be, as in 0.05."
    ),
]
InconclusiveOption = Annotated[
    Literal["pass", "fail"] | None,
    typer.Option("--inconclusive", help="What an inconclusive gate counts as. Default: it exits 3."),
]

_STATUSES = {"pass": Status.PASSED, "fail": Status.FAILED, "inconclusive": Status.INCONCLUSIVE}
_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def status_of(gate: "Gate") -> Status:
    from counterfoil.reports.gate import counts_as

    return _STATUSES[counts_as(gate)]


def show_lines(lines: list[str], style: str = "bold") -> None:
    from counterfoil.cli import output
    from counterfoil.reports.safe_text import printable

    for line in lines:
        is_heading = not line.startswith(" ")
        if is_heading:
            output.say()
        output.say(printable(line), style if is_heading else "")


def show_gate(gate: "Gate") -> None:
    from counterfoil.cli import output
    from counterfoil.reports.comparison import clause_lines
    from counterfoil.reports.gate import counts_as

    show_lines(clause_lines(gate), _STYLES[gate.outcome])
    if counts_as(gate) != gate.outcome:
        output.say(f"It counts as a {counts_as(gate)}, as --inconclusive asked.")
    if gate.waiting_review_ids:
        output.say("An answer gives a new judgment. See what waits with: counterfoil review list")


def conclude(connection: "Connection", folder: "RunFolder", *, as_json: bool) -> Status:
    """Prints the verdicts and the gate that the run was frozen with, and gives the exit status."""
    from counterfoil.cli import evaluation, output
    from counterfoil.reports.comparison import comparison_lines, gate_json
    from counterfoil.reports.gate import DEFAULT_POLICY
    from counterfoil.reports.views import summarize
    from counterfoil.worker.gate.settle import settle

    gate = settle(connection, folder)
    if as_json:
        output.print_json(summarize(folder) | {"gate": gate_json(gate)})
        return status_of(gate)
    evaluation.show_verdicts(folder)
    if gate.HasField("comparison"):
        show_lines(comparison_lines(gate.comparison))
    # The verdicts say all that the default gate would.
    if gate.policy != DEFAULT_POLICY or gate.waiting_review_ids:
        show_gate(gate)
    evaluation.show_report_path(folder)
    return status_of(gate)
