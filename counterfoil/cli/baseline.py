"""`baseline`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from counterfoil.cli.options import ByOption, HomeOption, JsonOption, RunArgument, ServerOption, Target

if TYPE_CHECKING:
    from counterfoil.v1.comparison_pb2 import Baseline

app = typer.Typer(help="Choose the run that later ones are held against.", no_args_is_help=True)

_NEEDS = ("ledger", "judge", "dispatcher")


def _baseline_json(baseline: "Baseline") -> dict[str, Any]:
    decision, terms = baseline.decision, baseline.decision.baseline_promotion
    return {
        "run_id": terms.run_id,
        "judgment": baseline.judgment,
        "suite_id": terms.suite_id,
        "suite_version": terms.suite_version,
        "active": baseline.active,
        "decision_id": decision.id,
        "decided_by": decision.decided_by,
        "decided_at": decision.decided_at.ToJsonString(),
        "reason": decision.reason or None,
        "evidence": decision.evidence_digest,
    }


@app.command()
def promote(
    run: RunArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")] = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Make a run the baseline of its suite's version."""
    from counterfoil.cli import output
    from counterfoil.worker import comparing
    from counterfoil.worker.gate import baselines

    target = Target(home, server)
    with target.connect(*_NEEDS) as connection:
        folder = comparing.whole_run(comparing.folder_of(connection, run))
        baseline = baselines.promote(connection, folder, by, reason)
    if as_json:
        output.print_json(_baseline_json(baseline))
        return
    terms = baseline.decision.baseline_promotion
    output.say(
        f"Run {terms.run_id} is the baseline of suite {terms.suite_id}, version {terms.suite_version}."
    )
    output.say(f"Decided by {baseline.decision.decided_by} ({baseline.decision.id}).")
    output.say(f"\nNext: counterfoil run {terms.suite_id} --trigger scheduled{target.flags()}")


@app.command("list")
def list_baselines(as_json: JsonOption = False, home: HomeOption = None, server: ServerOption = None) -> None:
    """List baselines, newest first."""
    from counterfoil.cli import output
    from counterfoil.worker.gate import baselines

    with Target(home, server).connect(*_NEEDS) as connection:
        found: list[dict[str, Any]] = [
            _baseline_json(each) | {"compared_run_ids": baselines.compared_with(connection, each)}
            for each in baselines.baselines(connection)
        ]
    if as_json:
        output.print_json(found)
    elif found:
        rows = (
            (
                *(each[name] for name in ("suite_id", "suite_version", "run_id")),
                "active" if each["active"] else "replaced",
                each["decided_by"],
                str(len(each["compared_run_ids"])),
            )
            for each in found
        )
        output.console().print(output.table(["Suite", "Version", "Run", "Status", "By", ">Compared"], rows))
    else:
        output.say("There is no baseline yet. Choose one with: counterfoil baseline promote RUN")
