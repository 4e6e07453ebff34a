"""What a decision would do, in sentences for the person who is to make it. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from counterfoil.money import format_amount, format_money
from counterfoil.reports.safe_text import pluralize
from counterfoil.v1.decisions import BOUNDARY_FILE
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_INTERRUPTED, RUN_STATUS_RUNNING, Run
from counterfoil.v1.ledger_pb2 import Balance, TokenLimitLift
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import ModelCall, Submission, SubmissionState
from counterfoil.v1.run_pb2 import PlannedTrial

_MOST_NAMED = 12


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED:,} more" if distinct[_MOST_NAMED:] else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more


def of_withdrawal(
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


def of_lift(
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


def _of_unknowns(unknowns: Sequence[Submission]) -> Iterator[str]:
    for each in unknowns[:_MOST_NAMED]:
        request, state = each.request, name_of(SubmissionState, each.state)
        yield (
            f'{each.id} (agent "{each.agent_id}", {request.provider}/{request.kind}) stays {state}, with '
            f"{format_money(each.held_micros, request.currency)} held, until evidence ends it."
        )
    if rest := unknowns[_MOST_NAMED:]:
        yield f"So it is with {len(rest):,} more."
    if unknowns:
        yield (
            "An old UNKNOWN freezes nothing in the new cohort. A request identical to it is still refused, "
            "since it may have been bought."
        )
    else:
        yield "No UNKNOWN is open, so a new run needs no new cohort."


def of_new_cohort(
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
    yield from _of_unknowns(unknowns)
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
