"""The head of every report: a run's conditions, its totals, and whether it may become a baseline."""

import math
from collections import Counter, defaultdict

from counterfoil.clock import format_time
from counterfoil.paired_stats.inference import BETTER, Inference
from counterfoil.paired_stats.ratings import rating_contrasts
from counterfoil.paired_stats.trials import Pair, paired, pass_differences
from counterfoil.reports import formatting, stats
from counterfoil.reports.comparison import format_p_value
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.measurements import trial_result
from counterfoil.reports.ratings import format_mean, ratings_by_agent
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.stats import pass_counts
from counterfoil.v1.comparison_pb2 import MeanRating
from counterfoil.v1.run_pb2 import Manifest, RunSpec
from counterfoil.v1.run_terms import OPEN, PARTIAL_KINDS


def comparison_status(manifest: Manifest) -> str:
    """As it was when the run began. What a comparison found is in the run's gate."""
    if manifest.trigger != "scheduled":
        return "review_only"
    return "pending" if manifest.baseline_run_id else "unbaselined"


def promotion_blockers(run: RunFolder) -> list[str]:
    """Why it cannot become a baseline. With none it can, provided that its bytes are as they were sealed."""
    spec = run.manifest.spec
    blockers = {
        "its suite says `baseline_eligible: false`": not run.manifest.baseline_eligible,
        f"it is a {spec.kind}, which is never ranked": spec.kind not in ("original", "comparable_baseline"),
        "it had golden inputs": spec.golden,
        f"it has {len(spec.cases)} of its suite's {spec.suite_case_count} cases": (
            len(spec.cases) < spec.suite_case_count
        ),
        "it stopped early": run.early_stop is not None,
        "a participant was withdrawn": any(decision.HasField("withdrawal") for decision in run.decisions),
        "a review is still awaited": any(judgment.awaited_review_ids for judgment in run.judgments),
    }
    return [blocker for blocker, applies in blockers.items() if applies]


def assertion_counts(run: RunFolder) -> dict[str, int]:
    """They add up to the denominator."""
    assertions = sorted(
        (each for judged in run.judgments for each in judged.assertions), key=lambda a: a.status
    )
    return dict(Counter(map(formatting.status_word, assertions)))


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def heading_terms(spec: RunSpec) -> list[str]:
    """For a heading. Open cases have no mode or profile to choose."""
    staged = [] if spec.evaluation_profile == OPEN else [spec.execution_mode, spec.evaluation_profile]
    return [*staged, spec.isolation]


def conditions(run: RunFolder) -> dict[str, str]:
    """Those that do not apply to the run are left out."""
    manifest, spec, faults = run.manifest, run.manifest.spec, promotion_blockers(run)
    found = {
        "Evaluation" if run.is_open else "Suite": f"{spec.suite_id}, version {spec.suite_version}",
        "Run": manifest.run_id,
        "Judgment": str(run.number) if run.rejudgment else "",
        "Owner": manifest.owner,
        "Started": format_time(manifest.created_at),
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
        "Readiness": _format_counts(Counter(check.status for check in run.readiness.checks)),
    }
    return {name: value for name, value in found.items() if value}


def outcome(run: RunFolder) -> dict[str, str]:
    tally, tokens, statuses = (
        stats.count_verdicts(run.trials),
        stats.token_totals(run.bundles),
        assertion_counts(run),
    )
    score, count = formatting.format_score, formatting.format_count
    return {
        **({"Gate": run.gate.outcome} if run.gate else {}),
        "Verdicts": formatting.format_verdict_counts(tally),
        **({"Lead": lead} if (lead := describe_lead(run)) else {}),
        **({"Ratings": " ".join(leads)} if (leads := rating_leads(run)) else {}),
        "Assertions": f"{sum(statuses.values()):,}: {_format_counts(statuses)}",
        "Score": f"total {score(tally.total_score)}, mean {score(tally.mean_score)}",
        "Tokens": formatting.format_tokens(tokens),
        "Cache": f"read {count(tokens.cache_read)}, written {count(tokens.cache_write)}",
        "Cost": formatting.format_cost(stats.spending(run.bundles), run.manifest.spec.currency),
    }


def _pairs(run: RunFolder, first: str, second: str) -> list[Pair]:
    """With the second agent as the baseline."""
    old, new = (
        [trial_result(trial, run.decisions) for trial in stats.counted(run.by_agent[each])]
        for each in (second, first)
    )
    return paired(old, new)


def _inference(run: RunFolder) -> Inference:
    """The same test as `compare` makes."""
    return Inference(run.manifest.spec.HasField("until_decided"), math.comb(len(run.by_agent), 2))


def _describe_chance(p_value: float | None) -> str:
    """None for a lead that the test does not bear out."""
    if p_value is not None:
        return f"That is more than chance explains ({format_p_value(p_value)})."
    return "That could be chance."


def describe_lead(run: RunFolder) -> str | None:
    count = pass_counts(run)
    if count is None:
        return None
    (first, most), (second, next_most), *_ = count.passes.items()
    samples = pluralize(count.samples, "sample" if run.manifest.spec.repetitions == 1 else "trial")
    if count.samples < len(stats.counted(run.by_agent[first])):
        samples = f"the {samples} that could be judged for {'both' if len(count.passes) == 2 else 'each'}"
    if not most:
        return f"No agent is ahead: none passed any of {samples}."
    if most > next_most:
        differences, inference = pass_differences(_pairs(run, first, second)), _inference(run)
        is_better = inference.conclusion(differences) == BETTER
        chance = _describe_chance(inference.p_value(differences) if is_better else None)
        return (
            f"{first} is ahead: it passed {most:,} of {samples}, and {second} {next_most:,}. "
            f"{chance} For more: counterfoil compare {run.manifest.run_id}"
        )
    tied = count.tied_for_first
    names = f"{', '.join(tied[:-1])} and {tied[-1]}"
    cheapest, second_cheapest, *_ = sorted(tied, key=lambda agent_id: count.costs[agent_id])
    by_cost = (
        f" {cheapest} did it for the least." if count.costs[cheapest] < count.costs[second_cheapest] else ""
    )
    return f"{names} are tied: each passed {most:,} of {samples}.{by_cost}"


def rating_leads(run: RunFolder) -> list[str]:
    """For each rating, its two highest agents, by the same test as `compare`."""
    if run.manifest.spec.kind in PARTIAL_KINDS:
        return []
    means: dict[str, list[tuple[str, MeanRating]]] = defaultdict(list)
    for agent_id, own in ratings_by_agent(run).items():
        for each in (each for each in own if each.HasField("mean")):
            means[each.name].append((agent_id, each))
    return [_rating_lead(run, rated) for rated in means.values() if len(rated) > 1]


def _rating_lead(run: RunFolder, rated: list[tuple[str, MeanRating]]) -> str:
    (first, best), (second, next_best), *_ = sorted(rated, key=lambda each: -each[1].mean)
    label = " (model-labelled)" if best.model_labelled or next_best.model_labelled else ""
    if best.mean == next_best.mean:
        return f"On {best.name}{label}, {first} and {second} have the same mean: {format_mean(best)}."
    contrasts = rating_contrasts(_pairs(run, first, second), _inference(run))
    contrast = next(each for each in contrasts if each.candidate.name == best.name)
    chance = _describe_chance(contrast.p_value if contrast.conclusion == BETTER else None)
    return (
        f"On {best.name}{label}, {first} is highest with {format_mean(best)}, "
        f"and {second} has {format_mean(next_best)}. {chance}"
    )
