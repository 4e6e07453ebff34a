"""The `ledger` commands that settle a doubt: `reconcile`, `resolve`, `write-off` and `unfreeze`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli.options import ByOption, HomeOption, JsonOption, ServerOption, Status, Target
from counterfoil.errors import InputError

SubmissionArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A submission's id, or the start of one.")
]
EnvFileOption = Annotated[
    Path | None, typer.Option("--env-file", metavar="FILE", help="Read provider keys from this file too.")
]
WaitOption = Annotated[
    int, typer.Option("--wait", metavar="SECONDS", min=0, help="How long to wait for a task that is found.")
]
ReasonOption = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Why. It is kept in the history.")
]

_WAIT_SECONDS = 1800


def _confirm(question: str, yes: bool) -> None:
    if not question or yes:
        return
    if not sys.stdin.isatty():
        raise InputError(f"{question} Nothing was changed. If you mean it, add --yes.")
    if not typer.confirm(question, err=True):
        raise InputError("Nothing was changed.")


def reconcile(
    submission_id: Annotated[
        str, typer.Argument(metavar="[ID]", help="A submission. Default: every UNKNOWN.", show_default=False)
    ] = "",
    env_file: EnvFileOption = None,
    wait: WaitOption = _WAIT_SECONDS,
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Look for an UNKNOWN in its provider's task list.

    It only reads, with the key that the request was sent with, and buys nothing. A task that bears
    the submission's own marker ends the UNKNOWN. Any other is a candidate, for you to resolve.
    """
    from counterfoil.api.ledger import reconcile as reconciling
    from counterfoil.api.ledger import resolve as resolving
    from counterfoil.api.ledger.lookups import lookups
    from counterfoil.cli import ledger_findings, ledger_outcomes, output
    from counterfoil.cli.ledger_advice import Advice, warn
    from counterfoil.guard.providers import Variables

    target, variables = Target(home, server), Variables.read(env_file)
    advice, findings = Advice(target, env_file), []
    with target.connect("submitter") as connection, lookups(connection, variables, warn) as reach:
        if submission_id:
            wanted = [resolving.story(connection, submission_id).submission]
        else:
            wanted = resolving.in_doubt(connection)
        for finding in reconciling.reconcile(reach, wanted, by):
            findings.append(finding)
            if not as_json:
                ledger_findings.show_finding(finding, advice, first=len(findings) == 1)
        for finding in (each for each in findings if each.is_watched):
            finding.submission = ledger_outcomes.see_through(connection, finding.submission, wait)
            if not as_json:
                freezes = resolving.freezes_on_channel(connection, finding.submission)
                output.say()
                ledger_outcomes.show_change(finding.before, finding.submission, freezes, advice)
    left = sum(finding.in_doubt for finding in findings)
    if as_json:
        rows = [ledger_findings.finding_json(finding, advice) for finding in findings]
        output.print_json({"unknown": left, "submissions": rows})
    elif not submission_id:
        ledger_findings.show_tally(len(findings), left)
    if left or not all(finding.submission.settled for finding in findings):
        raise typer.Exit(Status.INCONCLUSIVE)


def resolve(
    submission_id: Annotated[
        str, typer.Argument(metavar="ID", help="A submission's id or the start of one, or a model call's id.")
    ],
    task: Annotated[
        str | None,
        typer.Option(metavar="TASK_ID", help="It is this task. Watch it, and download its output."),
    ] = None,
    charged: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="The provider billed this for it.")
    ] = None,
    not_bought: Annotated[bool, typer.Option("--not-bought", help="The provider billed nothing.")] = False,
    tokens: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="IN OUT", help="With --charged, of a model call: the tokens that it used."),
    ] = None,
    evidence: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The provider's record, such as its bill. --task can fetch its own."
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Book an amount far above the hold, or in place of the provider's.")
    ] = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    env_file: EnvFileOption = None,
    wait: WaitOption = _WAIT_SECONDS,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """End an UNKNOWN, or confirm a charge, on evidence.

    Give one of --task, --charged and --not-bought. The decision is kept with its evidence. A
    later one can correct its amount, and nothing else.
    """
    from counterfoil.api.ledger import resolve as resolving
    from counterfoil.api.ledger.lookups import lookups
    from counterfoil.cli import ledger_outcomes, output
    from counterfoil.cli.ledger_advice import Advice, warn
    from counterfoil.guard.providers import Variables
    from counterfoil.reports import ledger_rows
    from counterfoil.rpc import ledger

    request = resolving.instruction(task, charged, not_bought)
    if task is not None and ledger_rows.is_model_call(submission_id):
        raise InputError(
            f"{submission_id} is a model call, so it has no task. Give --charged or --not-bought."
        )
    if tokens:
        if (
            charged is None
            or not ledger_rows.is_model_call(submission_id)
            or not 0 <= min(tokens) <= max(tokens) <= 10**12
        ):
            raise InputError("--tokens takes two counts, and goes with --charged for a model call.")
        request.usage.input_tokens, request.usage.output_tokens = tokens
    if task is None and evidence is None:
        raise InputError(
            "Add --evidence FILE: the provider's record that this rests on, such as its bill or a "
            "screenshot of its usage page. It is kept with the decision."
        )
    target, variables, unchecked = Target(home, server), Variables.read(env_file), ""
    with target.connect("submitter") as connection, lookups(connection, variables, warn) as reach:
        digest = resolving.store_evidence(connection, evidence) if evidence else ""
        if ledger_rows.is_model_call(submission_id):
            request.model_call_id = submission_id
            _confirm(resolving.question_before(request, resolving.model_call(connection, submission_id)), yes)
            request.decision.CopyFrom(ledger.new_decision(by, reason, digest, evidence))
            ledger_outcomes.show_call(
                connection.ledger.Resolve(request).model_call, request.decision, as_json
            )
            return
        before = resolving.story(connection, submission_id).submission
        _confirm(resolving.question_before(request, before), yes)
        if task is not None:
            digest, unchecked = resolving.check_task(reach, before, task, digest)
        elif not_bought:
            resolving.await_sender(connection, before)
        request.submission_id = before.id
        request.decision.CopyFrom(ledger.new_decision(by, reason, digest, evidence))
        after = connection.ledger.Resolve(request).submission
        if unchecked:
            warn(f"Resolved on your evidence alone. {unchecked}")
        else:
            after = ledger_outcomes.see_through(connection, after, wait)
        freezes = resolving.freezes_on_channel(connection, after)
    if as_json:
        output.print_json(ledger_outcomes.change_json(before, after, freezes, request.decision))
    else:
        ledger_outcomes.show_change(before, after, freezes, Advice(target, env_file))
    if not after.settled:
        raise typer.Exit(Status.INCONCLUSIVE)


def write_off(
    submission_id: SubmissionArgument,
    reason: ReasonOption = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Let the request of an UNKNOWN be bought again, at the risk of paying twice.

    It stays UNKNOWN, and its hold still counts against the budget. Only for guard jobs and open cases.
    """
    from counterfoil.api.ledger import resolve as resolving
    from counterfoil.cli import ledger_outcomes, output
    from counterfoil.rpc import ledger
    from counterfoil.v1.ledger_pb2 import RESOLUTION_WRITTEN_OFF, ResolveRequest

    target = Target(home, server)
    with target.connect("ledger") as connection:
        before = resolving.story(connection, submission_id).submission
        request = ResolveRequest(
            decision=ledger.new_decision(by, reason),
            submission_id=before.id,
            resolution=RESOLUTION_WRITTEN_OFF,
        )
        after = connection.ledger.Resolve(request).submission
        freezes = resolving.freezes_on_channel(connection, after)
    if as_json:
        output.print_json(ledger_outcomes.change_json(before, after, freezes, request.decision))
    else:
        ledger_outcomes.show_write_off(after, freezes, target)


def unfreeze(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="[ID | PROVIDER/KIND]",
            help="Only what this submission froze, or only this channel. Default: all.",
            show_default=False,
        ),
    ] = "",
    agent: Annotated[str, typer.Option(metavar="ID", help="Only for this agent.")] = "",
    reason: ReasonOption = "",
    by: ByOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Open a channel whose freeze you have reviewed.

    It never ends an UNKNOWN: that takes evidence. See `ledger reconcile`.
    """
    from counterfoil.api.ledger import resolve as resolving
    from counterfoil.cli import ledger_freezes, output
    from counterfoil.rpc import ledger

    target = Target(home, server)
    with target.connect("ledger") as connection:
        thaw = resolving.unfreeze(connection, subject, agent, ledger.new_decision(by, reason))
    if as_json:
        output.print_json(ledger_freezes.thaw_json(thaw))
    else:
        ledger_freezes.show_thaw(thaw, target, narrowed=bool(subject or agent))
    if thaw.still_open or (thaw.unknown and not thaw.closed):
        raise typer.Exit(Status.INCONCLUSIVE)
