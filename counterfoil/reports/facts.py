"""A run's name, conditions and totals, one line each."""

from collections import Counter

from counterfoil.clock import spell_time
from counterfoil.reports import leader, totals, wording
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.standing import comparison_status, promotion_faults
from counterfoil.v1.kinds import OPEN
from counterfoil.v1.run_pb2 import RunSpec


def assertion_counts(run: RunFolder) -> dict[str, int]:
    """They add up to the denominator."""
    assertions = sorted(
        (each for judged in run.judgments for each in judged.assertions), key=lambda a: a.status
    )
    return dict(Counter(map(wording.status_word, assertions)))


def _spell_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def terms(spec: RunSpec) -> list[str]:
    """For a heading. Open cases have no mode or profile to choose."""
    staged = [] if spec.evaluation_profile == OPEN else [spec.execution_mode, spec.evaluation_profile]
    return [*staged, spec.isolation]


def conditions(run: RunFolder) -> dict[str, str]:
    """Those that do not apply to the run are left out."""
    manifest, spec, faults = run.manifest, run.manifest.spec, promotion_faults(run)
    found = {
        "Evaluation" if run.is_open else "Suite": f"{spec.suite_id}, version {spec.suite_version}",
        "Run": manifest.run_id,
        "Judgment": str(run.number) if run.rejudgment else "",
        "Owner": manifest.owner,
        "Started": spell_time(manifest.created_at),
        "Trigger": manifest.trigger,
        "Comparison": comparison_status(manifest),
        "Baseline": manifest.baseline_run_id,
        "Promotion": "not eligible as a baseline" if faults else "eligible as a baseline",
        "Mode": "" if run.is_open else spec.execution_mode,
        "Profile": "" if run.is_open else spec.evaluation_profile,
        "Concurrency": str(spec.concurrency) if spec.concurrency else "",
        "Freeze": "request" if spec.freeze_request and not run.is_open else "",
        "Isolation": spec.isolation,
        "Host isolation": manifest.host_isolation,
        "Enforcement": manifest.enforcement,
        "Kind": spec.kind,
        "Parent": spec.parent_run_id,
        "Cohort": spec.cohort_id,
        "Readiness": _spell_counts(Counter(check.status for check in run.readiness.checks)),
    }
    return {name: value for name, value in found.items() if value}


def outcome(run: RunFolder) -> dict[str, str]:
    tally, tokens, statuses = totals.tally(run.trials), totals.tokens(run.bundles), assertion_counts(run)
    score, count = wording.spell_score, wording.spell_count
    return {
        **({"Gate": run.gate.outcome} if run.gate else {}),
        "Verdicts": wording.spell_tally(tally),
        **({"Lead": lead} if (lead := leader.spell_lead(run)) else {}),
        "Assertions": f"{sum(statuses.values()):,}: {_spell_counts(statuses)}",
        "Score": f"total {score(tally.total_score)}, mean {score(tally.mean_score)}",
        "Tokens": wording.spell_tokens(tokens),
        "Cache": f"read {count(tokens.cache_read)}, written {count(tokens.cache_write)}",
        "Cost": wording.spell_cost(totals.spending(run.bundles), run.manifest.spec.currency),
    }
