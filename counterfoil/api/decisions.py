"""Decisions about evaluations. Each is first a proposal, which says in plain words what it would do."""

import builtins
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from typing_extensions import TypedDict

from counterfoil import clock
from counterfoil.api import resolve
from counterfoil.api.connector import Connector
from counterfoil.api.run_reference import RunRef, run_id_of
from counterfoil.api.saved_files import save_evidence
from counterfoil.artifacts.trees import StoredTree
from counterfoil.errors import Conflict, InputError
from counterfoil.money import format_amount, format_money
from counterfoil.project.load import Project
from counterfoil.reports.formatting import format_list
from counterfoil.reports.ledger_rows import Row, decision_row
from counterfoil.reports.safe_text import pluralize
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.suites.registry import Registry, load_registry, suite_path
from counterfoil.v1 import dispatcher_pb2
from counterfoil.v1.decisions import BOUNDARY_FILE, NEW_COHORT_CODE, WITHDRAW
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_INTERRUPTED, RUN_STATUS_RUNNING, Run
from counterfoil.v1.ledger_pb2 import (
    Balance,
    Decision,
    Filter,
    GetBalancesRequest,
    GetCohortRequest,
    ListDecisionsRequest,
    NewCohort,
    RecordDecisionRequest,
    TokenLimitLift,
    Withdrawal,
)
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import ModelCall, Submission, SubmissionState
from counterfoil.v1.run_pb2 import PHASE_BLOCKED, PHASE_STEP_COMPLETE, Manifest, PlannedTrial

_MAX_NAMED = 12
_NOT_OPEN = {
    dispatcher_pb2.RUN_STATUS_SEALED: "is sealed, and nothing in it changes any more",
    dispatcher_pb2.RUN_STATUS_PLANNED: "is a dry run, and never starts",
}


class Grounds(TypedDict, total=False):
    evidence: resolve.EvidenceFile | None
    reason: str
    by: str | None
    dry_run: bool


@dataclass(frozen=True)
class Proposal:
    # A decision that has only its terms.
    terms: Decision
    headline: str
    consequences: Sequence[str]
    project: str


class Decisions:
    """Each needs `evidence`, the instruction that it rests on, and cannot be undone.

    Each returns its `headline`, its `consequences` and the `decision`. A dry run records none.
    """

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def withdraw(self, run: RunRef, *, agent: str, **grounds: Unpack[Grounds]) -> Row:
        """Takes an agent out of an unfinished run. Its costs, holds and finished trials stay."""
        return self._decide(
            lambda connection: _propose_withdrawal(connection, run_id_of(run), agent), grounds
        )

    def lift_token_limit(
        self,
        run: RunRef = "",
        *,
        suite: str = "",
        agents: Sequence[str] = (),
        cases: Sequence[str] = (),
        **grounds: Unpack[Grounds],
    ) -> Row:
        """From now on, in one unfinished run or in all of a suite's."""
        if bool(run) == bool(suite):
            raise InputError("Say where the limit is lifted: give RUN or --suite SUITE, and not both.")
        if run:
            return self._decide(
                lambda connection: _propose_lift_in_run(connection, run_id_of(run), agents, cases),
                grounds,
            )
        project = Project.nearest(suite)
        registry, everyone = project.suite(suite).registry, project.agent_ids([])
        return self._decide(
            lambda _: _propose_lift_in_suite(
                project.name, registry, everyone, project.agent_ids([*agents]), cases
            ),
            grounds,
        )

    def new_cohort(self, **grounds: Unpack[Grounds]) -> Row:
        """Gives up recovering the old runs. Old UNKNOWNs keep their holds, and old costs still count."""
        return self._decide(_propose_new_cohort, grounds)

    def list(self, *, save: str | os.PathLike[str] | None = None) -> builtins.list[Row]:
        """Oldest first. `save` is a folder for their evidence."""
        with self._connector.connect("submitter" if save else "ledger") as connection:
            decisions = connection.ledger.ListDecisions(ListDecisionsRequest()).decisions
            saved = save_evidence(connection, decisions, Path(save)) if save else {}
        return [decision_row(each) | {"saved": saved.get(each.id)} for each in decisions]

    def _decide(self, propose: Callable[[Connection], Proposal], grounds: Grounds) -> Row:
        evidence, is_dry = grounds.get("evidence"), grounds.get("dry_run")
        if unknown := sorted(grounds.keys() - Grounds.__annotations__.keys()):
            raise InputError(f"There is no option {unknown[0]!r} here. Nothing was decided.")
        if evidence is None and not is_dry:
            raise InputError(
                "Add --evidence FILE: the instruction that this rests on, such as a message or a note. "
                "It is kept with the decision.\nTo see only what the decision would do, add --dry-run."
            )
        with self._connector.connect("ledger", "dispatcher") as connection:
            proposal, decision = propose(connection), None
            if evidence is not None and not is_dry:
                connection = connection.in_project(proposal.project)
                digest, name = resolve.store_evidence(connection, evidence)
                signed = ledger.new_decision(grounds.get("by"), grounds.get("reason", ""), digest, name)
                signed.MergeFrom(proposal.terms)
                decision = decision_row(_record(connection, signed))
        return {"headline": proposal.headline, "consequences": [*proposal.consequences], "decision": decision}


def _open_run(connection: Connection, run_id: str, agent_ids: Iterable[str]) -> tuple[Run, Manifest]:
    run = connection.get_run(run_id)
    connection = connection.in_project(run.project)
    if run.status in _NOT_OPEN:
        raise Conflict(f"Run {run.run_id} {_NOT_OPEN[run.status]}.")
    if run.cohort_id != connection.ledger.GetCohort(GetCohortRequest()).cohort_id:
        raise Conflict(f"Run {run.run_id} belongs to a cohort that was left behind, and never goes on.")
    for agent_id in agent_ids:
        if agent_id not in run.agent_ids:
            raise InputError(
                f"Run {run.run_id} has no agent {agent_id!r}. It has: {', '.join(run.agent_ids)}."
            )
    return run, connection.manifest_of(run)


def _propose_withdrawal(connection: Connection, run_id: str, agent_id: str) -> Proposal:
    run, manifest = _open_run(connection, run_id, [agent_id])
    wanted = ListDecisionsRequest(kinds=[WITHDRAW], run_id=run.run_id)
    for earlier in connection.ledger.ListDecisions(wanted).decisions:
        if earlier.withdrawal.agent_id == agent_id:
            when = clock.format_time(earlier.decided_at)
            raise Conflict(f'Agent "{agent_id}" was already withdrawn, by {earlier.decided_by} at {when}.')
    progress = connection.dispatcher.GetProgress(
        dispatcher_pb2.GetProgressRequest(run_id=run.run_id, agent_id=agent_id, brief=True)
    )
    ended = {
        trial.trial_id
        for workflow in progress.workflows
        for trial in workflow.trials
        if trial.phase in (PHASE_STEP_COMPLETE, PHASE_BLOCKED)
    }
    revoked = [each for each in manifest.trials if each.agent_id == agent_id and each.trial_id not in ended]
    if not revoked:
        raise Conflict(
            f'Agent "{agent_id}" has ended all its trials in {run.run_id}, and their verdicts stand.'
        )
    own = Filter(run_id=run.run_id, agent_id=agent_id)
    spending = [*ledger.submissions(connection, own)], [*ledger.model_calls(connection, own)]
    terms = Withdrawal(
        run_id=run.run_id, agent_id=agent_id, revoked_trial_ids=[each.trial_id for each in revoked]
    )
    return Proposal(
        Decision(withdrawal=terms),
        f'Withdraw agent "{agent_id}" from run {run.run_id}',
        list(_consequences_of_withdrawal(run, revoked, len(ended), *spending, manifest.spec.currency)),
        run.project,
    )


def _lift(
    terms: TokenLimitLift, registry: Registry, case_ids: Sequence[str], everyone: Sequence[str], project: str
) -> Proposal:
    limits = {
        case_id: registry.limits(workflow_id).tokens
        for workflow_id, members in registry.workflows.items()
        for case_id in members
    }
    terms.old_limits.update({case_id: limits[case_id] for case_id in case_ids})
    where = f"run {terms.run_id}" if terms.run_id else f'suite "{terms.suite_id}"'
    return Proposal(
        Decision(token_limit_lift=terms),
        f"Lift the token limit in {where}",
        list(_consequences_of_lift(terms, registry.workflows, everyone)),
        project,
    )


def _steps(registry: Registry, named: Sequence[str], eligible: Sequence[str], why_not: str) -> list[str]:
    wanted = registry.named(named)
    if others := sorted(wanted.difference(eligible)):
        raise InputError(f"Case {others[0]!r} {why_not}")
    return [case_id for case_id in eligible if case_id in wanted or not named]


def _propose_lift_in_run(
    connection: Connection, run_id: str, agent_ids: Sequence[str], case_ids: Sequence[str]
) -> Proposal:
    """With no agents, for all. With no cases, for all but the negative scenarios."""
    run, manifest = _open_run(connection, run_id, agent_ids)
    spec = manifest.spec
    registry = load_registry(StoredTree(connection.artifacts, spec.suite_digest), spec.suite_id)
    planned = [case.case_id for case in spec.cases if case_ids or not registry.is_negative(case.case_id)]
    if not (steps := _steps(registry, case_ids, planned, f"is not in run {run.run_id}.")):
        raise InputError(f"Run {run.run_id} has only negative scenarios. Name them with --case.")
    terms = TokenLimitLift(run_id=run.run_id, agent_ids=dict.fromkeys(agent_ids or run.agent_ids))
    return _lift(terms, registry, steps, run.agent_ids, run.project)


def _propose_lift_in_suite(
    project: str,
    registry: Registry,
    everyone: Sequence[str],
    agent_ids: Sequence[str],
    case_ids: Sequence[str],
) -> Proposal:
    """With no cases, for all whose budget says `total_tokens: null`."""
    declared = [
        case_id
        for workflow_id, members in registry.workflows.items()
        if registry.limits(workflow_id).tokens_declared_null
        for case_id in members
    ]
    advice = f"Write `total_tokens: null` under `budgets` in {suite_path(registry.suite_id)} first."
    if not (steps := _steps(registry, case_ids, declared, f"has a token limit in its suite. {advice}")):
        raise InputError(f'Every workflow of suite "{registry.suite_id}" has a token limit. {advice}')
    terms = TokenLimitLift(suite_id=registry.suite_id, agent_ids=agent_ids or everyone)
    return _lift(terms, registry, steps, everyone, project)


def _propose_new_cohort(connection: Connection) -> Proposal:
    connection = connection.in_project(connection.project)
    cohort = connection.ledger.GetCohort(GetCohortRequest())
    if not cohort.participants:
        raise Conflict("No agent has been authorized or run yet, so there is nothing to leave behind.")
    runs = [
        run
        for run in connection.dispatcher.ListRuns(dispatcher_pb2.ListRunsRequest()).runs
        if run.cohort_id == cohort.cohort_id and run.status != dispatcher_pb2.RUN_STATUS_PLANNED
    ]
    unknowns = [each for each in resolve.in_doubt(connection) if each.cohort_id]
    balances = connection.ledger.GetBalances(GetBalancesRequest()).balances
    terms = NewCohort(
        code=NEW_COHORT_CODE, source_cohort_id=cohort.cohort_id, participants=cohort.participants
    )
    return Proposal(
        Decision(new_cohort=terms),
        f"Leave {cohort.cohort_id} behind and start afresh ({NEW_COHORT_CODE})",
        list(_consequences_of_new_cohort(cohort.participants, runs, unknowns, balances)),
        connection.project,
    )


def _record(connection: Connection, decision: Decision) -> Decision:
    if decision.HasField("new_cohort"):
        # Only the dispatcher knows whether a run is under way.
        return connection.dispatcher.BeginCohort(
            dispatcher_pb2.BeginCohortRequest(decision=decision)
        ).decision
    return connection.ledger.RecordDecision(RecordDecisionRequest(decision=decision)).decision


def _listed(names: Iterable[str]) -> str:
    return format_list(list(dict.fromkeys(names)), _MAX_NAMED)


def _consequences_of_withdrawal(
    run: Run,
    revoked: Sequence[PlannedTrial],
    ended: int,
    submissions: Sequence[Submission],
    calls: Sequence[ModelCall],
    currency: str,
) -> Iterator[str]:
    yield "The agent is stopped, and its purchases and model calls in this run are refused from now on."
    cases = _listed(each.case_id for each in revoked)
    yield (
        f"{pluralize(len(revoked), 'trial')} will not be finished: {cases}. "
        "What is undecided stays in the denominator, as NOT_RUN or INCOMPLETE."
    )
    if ended:
        yield f"What it has finished ({pluralize(ended, 'trial')}) is judged as usual."
    spent: list[Submission | ModelCall] = [*submissions, *calls]
    charged, held = sum(each.charge_micros for each in spent), sum(each.held_micros for each in spent)
    yield f"Its costs stay: {format_money(charged, currency)} charged, {format_amount(held)} held."
    if under_way := [each.id for each in submissions if not each.settled]:
        yield f"Nothing is cancelled. What is under way is watched to its end: {_listed(under_way)}."
    yield "Its quota and its share of the money go to nobody, and no agent takes its place."
    if run.status == RUN_STATUS_INTERRUPTED:
        yield f"The run is interrupted. It is judged and sealed after: counterfoil resume {run.run_id}"


def _consequences_of_lift(
    terms: TokenLimitLift, workflows: Mapping[str, Sequence[str]], everyone: Sequence[str]
) -> Iterator[str]:
    steps_by_limit = defaultdict(list)
    for case_id, limit in sorted(terms.old_limits.items()):
        steps_by_limit[limit].append(case_id)
    for limit, case_ids in steps_by_limit.items():
        where = f"for {_listed(terms.agent_ids)} in {_listed(case_ids)}"
        yield f"From now on the limit of {limit:,} tokens is gone {where}."
    if terms.suite_id:
        yield "That holds in every run of this suite in which those steps' budget says `total_tokens: null`."
    yield "There is no warning at 80% and no stop at 90% of it. Tokens are still counted and paid for."
    yield "The caps on money, the quotas, and the limits on time and turns stay."
    yield "What was already refused or has ended stays so. Reports split the results at this moment."
    beside = [
        case_id
        for members in workflows.values()
        if any(each in terms.old_limits for each in members)
        for case_id in members
        if case_id not in terms.old_limits
    ]
    if beside:
        yield f"The limit stays in {_listed(beside)}, and counts all the tokens of the same workflow."
    if others := [agent_id for agent_id in everyone if agent_id not in terms.agent_ids]:
        yield f"The limit stays for {_listed(others)}, so the agents no longer work under the same budget."


def _consequences_of_unknowns(unknowns: Sequence[Submission]) -> Iterator[str]:
    for each in unknowns[:_MAX_NAMED]:
        request, state = each.request, name_of(SubmissionState, each.state)
        yield (
            f'{each.id} (agent "{each.agent_id}", {request.provider}/{request.kind}) stays {state}, with '
            f"{format_money(each.held_micros, request.currency)} held, until evidence ends it."
        )
    if rest := unknowns[_MAX_NAMED:]:
        yield f"So it is with {len(rest):,} more."
    if unknowns:
        yield (
            "An old UNKNOWN freezes nothing in the new cohort. A request identical to it is still refused, "
            "since it may have been bought."
        )
    else:
        yield "No UNKNOWN is open, so a new run needs no new cohort."


def _consequences_of_new_cohort(
    participants: Sequence[str],
    runs: Sequence[Run],
    unknowns: Sequence[Submission],
    balances: Sequence[Balance],
) -> Iterator[str]:
    yield f"All start afresh, with no earlier output, plan, approval or progress: {_listed(participants)}."
    if runs:
        yield (
            f"The old cohort's {pluralize(len(runs), 'run')} can never go on, be repaired, "
            "or be ranked with a new run."
        )
    if unfinished := [run.run_id for run in runs if run.status == RUN_STATUS_INTERRUPTED]:
        yield f"Left unfinished for good: {_listed(unfinished)}."
    if running := [run.run_id for run in runs if run.status == RUN_STATUS_RUNNING]:
        yield f"No cohort begins during a run, so this has to wait for {_listed(running)}."
    yield from _consequences_of_unknowns(unknowns)
    for balance in balances:
        kind, _, name = balance.authorization.subject.partition(":")
        total, currency = balance.total, balance.authorization.currency
        if kind == "suite":
            left = format_money(total.cap_micros - total.charged_micros - total.held_micros, currency)
            yield (
                f'Suite "{name}" gets no new money: with {format_amount(total.charged_micros)} charged and '
                f"{format_amount(total.held_micros)} held, {left} is left."
            )
    yield f"The next run records all this in {BOUNDARY_FILE}. Guard jobs are not affected."
