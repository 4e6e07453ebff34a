"""Where a run stopped because it had its answer, and what that saved."""

from dataclasses import dataclass
from decimal import Decimal

from counterfoil.money import to_decimal
from counterfoil.reports import stats
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.safe_text import pluralize
from counterfoil.v1.run_pb2 import EarlyStop, RunSpec
from counterfoil.v1.run_terms import OPEN


@dataclass(frozen=True)
class EarlyStopSummary:
    reason: str
    # Rates and gates use these, which are the first in the seed's order.
    counted_cases: int
    # With those that were under way at the stop.
    started_cases: int
    planned_cases: int
    trials_not_started: int
    # About what those would have cost, at each agent's mean so far, to the cent.
    saved: Decimal


def early_stop_of(run: RunFolder) -> EarlyStopSummary | None:
    if run.early_stop is None:
        return None
    saved_micros = 0.0
    for trials in run.by_agent.values():
        counted = stats.counted(trials)
        spent = stats.spending(counted)
        saved_micros += (spent.charged + spent.held) / len(counted) * stats.count_verdicts(trials).not_started
    return EarlyStopSummary(
        reason=run.early_stop.reason,
        counted_cases=run.early_stop.cases,
        started_cases=len({trial.judgment.case_id for trial in run.trials if stats.was_started(trial)}),
        planned_cases=len(run.manifest.spec.cases),
        trials_not_started=stats.count_verdicts(run.trials).not_started,
        saved=to_decimal(round(round(saved_micros, -4))),
    )


def describe_stop(stop: EarlyStop, planned_cases: int, spec: RunSpec) -> str:
    planned = pluralize(planned_cases, "sample" if spec.evaluation_profile == OPEN else "case")
    return f"Stopped early, after {stop.cases:,} of {planned}: {stop.reason}."


def early_stop_notes(run: RunFolder) -> list[str]:
    stop, spec = early_stop_of(run), run.manifest.spec
    if stop is None or run.early_stop is None:
        ran_out = spec.HasField("until_decided") and run.trials
        return ["It was to stop once decided, and did not stop early."] if ran_out else []
    under_way = stop.started_cases - stop.counted_cases
    left_out = f", and not the {under_way:,} more that were under way" if under_way else ""
    saved = f", which saved about {stop.saved} {spec.currency}" if stop.saved else ""
    return [
        f"{describe_stop(run.early_stop, stop.planned_cases, spec)} "
        f"It left {pluralize(stop.trials_not_started, 'trial')} unstarted{saved}.",
        f"Rates and gates use those {stop.counted_cases:,}{left_out}. Unstarted trials are no failures.",
    ]
