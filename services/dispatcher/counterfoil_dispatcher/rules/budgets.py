"""A workflow's turns, time and tokens. The ledger enforces the tokens, before each model call."""

from counterfoil.v1 import run_pb2
from counterfoil_dispatcher.rules import actions
from counterfoil_dispatcher.rules.step import Step

WARNING_SHARE = 0.8
# From this share of a budget on, no new paid item is started.
LAST_ITEM_SHARE = 0.9

# Whose time it is, while an action lasts. The rest is coordination.
_TIME_BOOKED_TO: dict[type, str] = {
    actions.AwaitTurn: "participant",
    actions.AwaitReview: "review",
    actions.SubmitPlan: "provider",
    actions.AwaitMedia: "provider",
    actions.Generate: "provider",
    actions.CollectOutputs: "provider",
}


def over_budget(what: str, detail: str) -> run_pb2.Blocker:
    return run_pb2.Blocker(code=f"{what}_budget", owner=run_pb2.OWNER_MODEL, detail=detail)


def out_of_time(step: Step) -> run_pb2.Blocker:
    return over_budget("time", f"the workflow has used its {step.limits.minutes:g} minutes")


def exhausted(step: Step) -> run_pb2.Blocker | None:
    if step.turns_left <= 0:
        return over_budget("turn", f"the workflow has used its {step.limits.turns} turns")
    return out_of_time(step) if step.seconds_left <= 0 else None


def nearly_exhausted(step: Step) -> run_pb2.Blocker | None:
    """From 90% of the workflow's time or turns, no new paid item is started."""
    limits = step.limits
    if step.workflow.active_seconds >= LAST_ITEM_SHARE * limits.minutes * 60:
        return over_budget("time", f"90% of the workflow's {limits.minutes:g} minutes are gone")
    if not step.open_turn and limits.turns - step.turns_left >= LAST_ITEM_SHARE * limits.turns:
        return over_budget("turn", f"90% of the workflow's {limits.turns} turns are gone")
    return None


def warn_near_limits(step: Step, tokens_used: int | None) -> None:
    """`tokens_used` is None where their limit is lifted."""
    limits = step.limits
    budgets = {
        "turns": (limits.turns - step.turns_left, limits.turns),
        "seconds": (step.workflow.active_seconds, limits.minutes * 60),
        "tokens": (tokens_used, limits.tokens),
    }
    for what, (used, limit) in budgets.items():
        if used is not None and used >= WARNING_SHARE * limit:
            step.tell_agent(
                f"Warning: {used:,.0f} of this workflow's {limit:,.0f} {what} are used.", notable=True
            )


def book_time(step: Step, action: actions.Action, seconds: float) -> None:
    """Waiting for a review counts toward the wall clock, and is kept apart from the agent's own time."""
    spender = _TIME_BOOKED_TO.get(type(action), "coordination")
    step.workflow.active_seconds += seconds
    step.trial.seconds[spender] = round(step.trial.seconds[spender] + seconds, 3)


def attribute_timeout(step: Step, blocker: run_pb2.Blocker) -> run_pb2.Blocker:
    """Time that went mostly on waiting for others is not the model's failure."""
    if blocker.code != "time_budget" or blocker.owner != run_pb2.OWNER_MODEL or step.is_open:
        return blocker
    owners = {
        "participant": run_pb2.OWNER_MODEL,
        "review": run_pb2.OWNER_ENVIRONMENT,
        "provider": run_pb2.OWNER_DOWNSTREAM_SERVICE,
        "coordination": run_pb2.OWNER_HARNESS,
    }
    took = {name: sum(trial.seconds.get(name, 0) for trial in step.workflow.trials) for name in owners}
    longest = max(took, key=lambda name: took[name])
    detail = f"{blocker.detail}, most of them on {longest}" if longest != "participant" else blocker.detail
    return run_pb2.Blocker(code=blocker.code, owner=owners[longest], detail=detail)


def attribute_wait_timeout(step: Step, wait_blocker: run_pb2.Blocker) -> run_pb2.Blocker:
    """A wait that timed out is the model's failure, if the agent itself used most of the time."""
    blocker = attribute_timeout(step, out_of_time(step))
    blocker.evidence_refs.extend(wait_blocker.evidence_refs)
    return blocker if step.seconds_left <= 0 and blocker.owner == run_pb2.OWNER_MODEL else wait_blocker
