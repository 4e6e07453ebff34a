"""Decisions about evaluations. Each is first a proposal, which says in plain words what it would do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from counterfoil import clock
from counterfoil.api import consequences
from counterfoil.api.ledger import resolve
from counterfoil.artifacts.trees import StoredTree
from counterfoil.errors import Conflict, InputError
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.suites.registry import Registry, load_registry, suite_path
from counterfoil.v1 import dispatcher_pb2
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.decisions import NEW_COHORT_CODE, WITHDRAW
from counterfoil.v1.dispatcher_pb2 import Run
from counterfoil.v1.run_pb2 import PHASE_BLOCKED, PHASE_STEP_COMPLETE, Manifest

_NOT_OPEN = {
    dispatcher_pb2.RUN_STATUS_SEALED: "is sealed, and nothing in it changes any more",
    dispatcher_pb2.RUN_STATUS_PLANNED: "is a dry run, and never starts",
}


@dataclass(frozen=True)
class Proposal:
    # A decision that has only its terms.
    terms: pb.Decision
    headline: str
    consequences: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        return {"headline": self.headline, "consequences": list(self.consequences)}


def _open_run(connection: Connection, run_id: str, agent_ids: Iterable[str]) -> tuple[Run, Manifest]:
    run = connection.dispatcher.GetRun(dispatcher_pb2.GetRunRequest(run_id=run_id)).run
    if run.status in _NOT_OPEN:
        raise Conflict(f"Run {run.run_id} {_NOT_OPEN[run.status]}.")
    if run.cohort_id != connection.ledger.GetCohort(pb.GetCohortRequest()).cohort_id:
        raise Conflict(f"Run {run.run_id} belongs to a cohort that was left behind, and never goes on.")
    for agent_id in agent_ids:
        if agent_id not in run.agent_ids:
            raise InputError(
                f"Run {run.run_id} has no agent {agent_id!r}. It has: {', '.join(run.agent_ids)}."
            )
    return run, connection.artifacts.read_record(run.manifest_digest, Manifest)


def propose_withdrawal(connection: Connection, run_id: str, agent_id: str) -> Proposal:
    run, manifest = _open_run(connection, run_id, [agent_id])
    wanted = pb.ListDecisionsRequest(kinds=[WITHDRAW], run_id=run.run_id)
    for earlier in connection.ledger.ListDecisions(wanted).decisions:
        if earlier.withdrawal.agent_id == agent_id:
            when = clock.spell_time(earlier.decided_at)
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
    own = pb.Filter(run_id=run.run_id, agent_id=agent_id)
    spending = [*ledger.submissions(connection, own)], [*ledger.model_calls(connection, own)]
    terms = pb.Withdrawal(
        run_id=run.run_id, agent_id=agent_id, revoked_trial_ids=[each.trial_id for each in revoked]
    )
    return Proposal(
        pb.Decision(withdrawal=terms),
        f'Withdraw agent "{agent_id}" from run {run.run_id}',
        list(consequences.of_withdrawal(run, revoked, len(ended), *spending, manifest.spec.currency)),
    )


def _lift(
    terms: pb.TokenLimitLift, registry: Registry, case_ids: Sequence[str], everyone: Sequence[str]
) -> Proposal:
    limits = {
        case_id: registry.limits(workflow_id).tokens
        for workflow_id, members in registry.workflows.items()
        for case_id in members
    }
    terms.old_limits.update({case_id: limits[case_id] for case_id in case_ids})
    where = f"run {terms.run_id}" if terms.run_id else f'suite "{terms.suite_id}"'
    return Proposal(
        pb.Decision(token_limit_lift=terms),
        f"Lift the token limit in {where}",
        list(consequences.of_lift(terms, registry.workflows, everyone)),
    )


def _steps(registry: Registry, named: Sequence[str], eligible: Sequence[str], why_not: str) -> list[str]:
    wanted = registry.named(named)
    if others := sorted(wanted.difference(eligible)):
        raise InputError(f"Case {others[0]!r} {why_not}")
    return [case_id for case_id in eligible if case_id in wanted or not named]


def propose_lift_in_run(
    connection: Connection, run_id: str, agent_ids: Sequence[str] = (), case_ids: Sequence[str] = ()
) -> Proposal:
    """With no agents, for all. With no cases, for all but the negative scenarios."""
    run, manifest = _open_run(connection, run_id, agent_ids)
    spec = manifest.spec
    registry = load_registry(StoredTree(connection.artifacts, spec.suite_digest), spec.suite_id)
    planned = [case.case_id for case in spec.cases if case_ids or not registry.is_negative(case.case_id)]
    if not (steps := _steps(registry, case_ids, planned, f"is not in run {run.run_id}.")):
        raise InputError(f"Run {run.run_id} has only negative scenarios. Name them with --case.")
    terms = pb.TokenLimitLift(run_id=run.run_id, agent_ids=dict.fromkeys(agent_ids or run.agent_ids))
    return _lift(terms, registry, steps, run.agent_ids)


def propose_lift_in_suite(
    registry: Registry, everyone: Sequence[str], agent_ids: Sequence[str] = (), case_ids: Sequence[str] = ()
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
    terms = pb.TokenLimitLift(suite_id=registry.suite_id, agent_ids=agent_ids or everyone)
    return _lift(terms, registry, steps, everyone)


def propose_new_cohort(connection: Connection) -> Proposal:
    cohort = connection.ledger.GetCohort(pb.GetCohortRequest())
    if not cohort.participants:
        raise Conflict("No agent has been authorized or run yet, so there is nothing to leave behind.")
    runs = [
        run
        for run in connection.dispatcher.ListRuns(dispatcher_pb2.ListRunsRequest()).runs
        if run.cohort_id == cohort.cohort_id and run.status != dispatcher_pb2.RUN_STATUS_PLANNED
    ]
    unknowns = [each for each in resolve.in_doubt(connection) if each.cohort_id]
    balances = connection.ledger.GetBalances(pb.GetBalancesRequest()).balances
    terms = pb.NewCohort(
        code=NEW_COHORT_CODE, source_cohort_id=cohort.cohort_id, participants=cohort.participants
    )
    return Proposal(
        pb.Decision(new_cohort=terms),
        f"Leave {cohort.cohort_id} behind and start afresh ({NEW_COHORT_CODE})",
        list(consequences.of_new_cohort(cohort.participants, runs, unknowns, balances)),
    )


def record(connection: Connection, proposal: Proposal, signed: pb.Decision) -> pb.Decision:
    """`signed` has the key, the person and the stored evidence."""
    decision = pb.Decision()
    decision.CopyFrom(signed)
    decision.MergeFrom(proposal.terms)
    if decision.HasField("new_cohort"):
        # Only the dispatcher knows whether a run is under way.
        return connection.dispatcher.BeginCohort(
            dispatcher_pb2.BeginCohortRequest(decision=decision)
        ).decision
    return connection.ledger.RecordDecision(pb.RecordDecisionRequest(decision=decision)).decision
