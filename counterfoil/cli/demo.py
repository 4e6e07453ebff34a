"""`demo`: the whole product on the practice provider."""

import tempfile
from pathlib import Path

import typer

from counterfoil.cli.options import HomeOption, JsonOption, ServerOption, Status, Target

_SUITE = "demo"
_SCRIPT = {"careful": "pass", "reckless": "fail", "unlucky": "invalid"}
_INTRODUCTION = """\
Three agents each turn a product photograph into a studio image and a five-second video.
They buy through the official openai and fal-client SDKs, from a practice provider on this machine.
No account is used and no money is spent.
"""


def demo(as_json: JsonOption = False, home: HomeOption = None, server: ServerOption = None) -> None:
    """See the whole product work: no account, no cost.

    It keeps its records in a new temporary home, unless --home or COUNTERFOIL_HOME gives one.
    """
    from counterfoil.cli import demo_bill, evaluation, output
    from counterfoil.project.load import Project
    from counterfoil.project.staged_estimate import planned_purchases, used
    from counterfoil.project.templates import copy_project
    from counterfoil.reports.views import summarize
    from counterfoil.rpc import ledger
    from counterfoil.v1.ledger_pb2 import Authorization, Filter
    from counterfoil.worker import execute
    from counterfoil.worker.create_run import RunOptions

    target = Target(home, server)
    target.home = target.given_home() or Path(tempfile.mkdtemp(prefix="counterfoil-demo-"))
    output.say(_INTRODUCTION, errors=True)
    with target.connect() as connection:
        folder = Path(tempfile.mkdtemp(prefix="demo-", dir=connection.home.root))
        copy_project(_SUITE, folder)
        project = Project.at(folder)
        suite, subject = project.suite(_SUITE), f"suite:{_SUITE}"
        # Just enough for one more run, whatever earlier demos in this home have used.
        earlier = ledger.balance_of(connection, subject)
        cost = sum(
            each.greatest_micros
            for each in planned_purchases(project, suite.registry, list(suite.registry.cases))
        )
        share = cost + (max(map(used, earlier.agents)) if earlier else 0)
        consent = Authorization(
            subject=subject,
            participants=_SCRIPT,
            currency=project.config.currency,
            total_micros=share * len(_SCRIPT),
        )
        ledger.authorize(
            connection, consent, ledger.new_decision(None, "counterfoil demo, on the practice provider")
        )

        with execute.begun(connection, project, suite, RunOptions(), output.warn) as (run, runner):
            result = evaluation.evaluate(connection, project, run, runner, target)
        submissions = list(ledger.submissions(connection, Filter(run_id=run.run_id)))

    summary, bill = summarize(result), demo_bill.compare(folder / "practice-bill.jsonl", submissions)
    verdicts = {trial["agent_id"]: trial["verdict"] for trial in summary["trials"]}
    as_scripted = verdicts == _SCRIPT and all(line.agrees for line in bill)
    if as_json:
        output.print_json(
            summary
            | {"home": str(connection.home.root), "bill": demo_bill.as_json(bill), "as_scripted": as_scripted}
        )
    else:
        evaluation.show_verdicts(result)
        demo_bill.show(bill)
        evaluation.show_report_path(result)
        demo_bill.show_next_steps(run.run_id, submissions, target)
    if not as_scripted:
        output.say(
            f"The demo did not go as scripted. The services' logs are in {connection.home.root / 'logs'}",
            "red",
            errors=True,
        )
    raise typer.Exit(Status.PASSED if as_scripted else Status.FAILED)
