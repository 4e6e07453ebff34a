"""A comparison and a gate, in words and as JSON. The ids in them are untrusted text."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from counterfoil.clock import format_time
from counterfoil.identity import record_to_dict
from counterfoil.money import format_amount, format_money, to_decimal
from counterfoil.paired_stats.inference import BETTER, INCONCLUSIVE, LEVEL_WITHIN
from counterfoil.reports.formatting import format_ids
from counterfoil.reports.ratings import format_mean, format_on_scale, mean_json, mean_marks
from counterfoil.reports.safe_text import pluralize
from counterfoil.v1 import comparison_pb2
from counterfoil.v1.judge_pb2 import Verdict
from counterfoil.v1.names import word_of

_PARTS = {
    "before_withdrawal": "Before the withdrawal",
    "before_lift": "Before the token limit was lifted",
    "after_lift": "After the token limit was lifted",
    "unequal_limits": "Under unequal token limits",
}
_CHANGES = ("regressed", "improved", "mixed", "unclear")
_MAX_LISTED = 20


def format_percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def format_points(difference: float) -> str:
    return f"{round(100 * difference, 1) + 0:+.1f}"


def format_interval(interval: comparison_pb2.Interval) -> str:
    return f"{format_points(interval.low)} to {format_points(interval.high)}"


def format_cost_per_pass(standing: comparison_pb2.Standing) -> str | None:
    if standing.HasField("cost_per_pass_micros"):
        return format_amount(standing.cost_per_pass_micros)
    return f"at most {format_amount(standing.cost_per_pass_at_most_micros)}" if standing.passed else None


def _verdicts(verdicts: Iterable[int]) -> list[str]:
    return [word_of(Verdict, verdict) or "none" for verdict in verdicts]


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}".rstrip("0").rstrip(".")


def _format_estimate(micros: float, currency: str) -> str:
    """To the cent, or to two digits of what is less than ten."""
    return format_money(round(round(micros, -4) if micros >= 100_000 else float(f"{micros:.2g}")), currency)


def describe_more_cases(more: comparison_pb2.MoreCases, currency: str) -> str:
    cases = pluralize(round(float(f"{more.cases:.2g}")), "more case")
    cost = f", for about {_format_estimate(more.cost_micros, currency)}" if more.cost_micros else ""
    return f"About {cases} like these would settle it{cost}."


def _conclusion(contrast: comparison_pb2.Contrast, currency: str) -> str:
    """The answer, for a reader who reads nothing else."""
    if contrast.conclusion != INCONCLUSIVE:
        often = "more" if contrast.conclusion == BETTER else "less"
        return f"{contrast.conclusion.capitalize()}: it passes {often} often, by more than chance explains."
    if contrast.level:
        return f"Level: any difference in how often they pass is within {100 * LEVEL_WITHIN:g} points."
    if not contrast.HasField("bounds"):
        return " ".join(["Inconclusive.", *contrast.caveats])
    said = "Inconclusive: these cases do not show which passes more often."
    if contrast.HasField("more_cases"):
        return f"{said} {describe_more_cases(contrast.more_cases, currency)}"
    if contrast.invalid and contrast.HasField("p_value"):
        return f"{said} More would not help while so many trials cannot be judged."
    return said


def _contrast_lines(
    contrast: comparison_pb2.Contrast, comparison: comparison_pb2.Comparison
) -> Iterator[str]:
    yield _conclusion(contrast, comparison.currency)
    size = f"{pluralize(contrast.cases, 'case')}, {pluralize(contrast.pairs, 'pair')}"
    invalid = f", {pluralize(contrast.invalid, 'invalid trial')}" if contrast.invalid else ""
    yield (
        f"Pass rate {format_percent(contrast.baseline_rate)} to {format_percent(contrast.candidate_rate)}: "
        f"{format_points(contrast.difference)} points ({size}{invalid})."
    )
    if not contrast.HasField("bounds"):
        return
    if contrast.HasField("p_value"):
        yield (
            f"It did better on {pluralize(contrast.better_cases, 'case')} and worse on "
            f"{contrast.worse_cases:,} ({format_p_value(contrast.p_value)})."
        )
    confidence = format_percent(comparison.method.confidence)
    bounds = (
        f"With {confidence} confidence, the true difference is {format_interval(contrast.bounds)} points."
    )
    yield " ".join([bounds, *contrast.caveats])


def _usage_finding(usage: comparison_pb2.UsageContrast, higher: str, lower: str) -> str:
    if usage.unconfirmed:
        return "Some charges are not confirmed, so these are the most that it can be."
    if usage.conclusion == INCONCLUSIVE:
        return f"Neither is shown to be {lower}."
    word, cases = (higher, usage.higher_cases) if usage.conclusion == "higher" else (lower, usage.lower_cases)
    return f"It was {word} on {cases:,} of {pluralize(usage.cases, 'case')}, which is not chance."


def _usage_lines(pairing: comparison_pb2.Pairing, currency: str) -> Iterator[str]:
    cost, time = pairing.cost, pairing.time
    if cost.baseline_mean or cost.candidate_mean:
        before, after = (
            _format_estimate(each, currency) for each in (cost.baseline_mean, cost.candidate_mean)
        )
        yield f"Cost of a trial {before} to {after}. {_usage_finding(cost, 'more expensive', 'cheaper')}"
    if pairing.HasField("time"):
        yield (
            f"Time of a trial {time.baseline_mean:,.1f} s to {time.candidate_mean:,.1f} s. "
            f"{_usage_finding(time, 'slower', 'faster')}"
        )


def format_rating_bounds(contrast: comparison_pb2.RatingContrast) -> str:
    return " to ".join(
        format_on_scale(each, contrast.candidate, "+") for each in (contrast.bounds.low, contrast.bounds.high)
    )


def _rating_conclusion(contrast: comparison_pb2.RatingContrast) -> str:
    if contrast.conclusion != INCONCLUSIVE:
        side = "higher" if contrast.conclusion == BETTER else "lower"
        return f"{contrast.conclusion}: it is rated {side}, by more than chance explains."
    if contrast.level:
        return f"level: any difference is within {format_percent(LEVEL_WITHIN)} of the scale."
    return "inconclusive: these cases do not show which is rated higher."


def _rating_lines(contrast: comparison_pb2.RatingContrast, confidence: float) -> Iterator[str]:
    old, new = contrast.baseline, contrast.candidate
    yield f"On {new.name}, {_rating_conclusion(contrast)}"
    gain = f": {format_on_scale(contrast.difference, new, '+')}" if contrast.HasField("difference") else ""
    about = "; ".join([pluralize(contrast.cases, "case"), *mean_marks(old, new)])
    yield f"  Mean {format_mean(old)} to {format_mean(new)}{gain} ({about})."
    if contrast.HasField("bounds"):
        yield (
            f"  It was rated higher on {pluralize(contrast.better_cases, 'case')} and lower on "
            f"{contrast.worse_cases:,} ({format_p_value(contrast.p_value)})."
        )
        bounds = format_rating_bounds(contrast)
        yield f"  With {format_percent(confidence)} confidence, the true difference is {bounds}."


def _result_lines(pairing: comparison_pb2.Pairing, comparison: comparison_pb2.Comparison) -> list[str]:
    ratings = (line for each in pairing.ratings for line in _rating_lines(each, comparison.method.confidence))
    return [
        *_contrast_lines(pairing.overall, comparison),
        *ratings,
        *_usage_lines(pairing, comparison.currency),
    ]


def _method_lines(comparison: comparison_pb2.Comparison) -> Iterator[str]:
    method = comparison.method
    if method.comparisons > 1:
        yield f"The confidence and each p are corrected for comparing {method.comparisons:,} pairs of agents."
    if method.optional_stopping:
        yield "The test allows for a run that stops as soon as it is decided."
    yield from comparison.scope


def _pairing_lines(pairing: comparison_pb2.Pairing, comparison: comparison_pb2.Comparison) -> Iterator[str]:
    yield from _result_lines(pairing, comparison)
    for part in pairing.parts:
        yield f"{_PARTS.get(part.part, part.part)}: {format_ids(part.case_ids)}"
        yield from (f"  {line}" for line in _contrast_lines(part, comparison))
    changed = [case for change in _CHANGES for case in pairing.changed if case.change == change]
    for case in changed[:_MAX_LISTED]:
        before, after = (" ".join(_verdicts(side)) for side in (case.baseline, case.candidate))
        yield f"{case.change:<9} {case.case_id}: {before} -> {after}"
    if more := changed[_MAX_LISTED:]:
        yield f"{pluralize(len(more), 'more case')} changed. --json lists each."


def comparison_lines(comparison: comparison_pb2.Comparison) -> list[str]:
    """All but its standings and notes. A line that belongs to the one above it is indented."""
    one_run = comparison.baseline_run_id == comparison.candidate_run_id
    if comparison.refusals:
        subject = (
            f"The participants of run {comparison.candidate_run_id} cannot be compared:"
            if one_run
            else f"Run {comparison.candidate_run_id} cannot be compared with {comparison.baseline_run_id}:"
        )
        lines = [subject, *(f"  {refusal}" for refusal in comparison.refusals)]
        if any(each.startswith(("cases: the ", "reviewer ")) for each in comparison.refusals):
            lines.append(
                "Where only checks, rubrics or reviewers differ, type for each run: "
                "counterfoil review again RUN"
            )
        return lines
    lines = []
    for pairing in comparison.pairings:
        old, new = pairing.baseline_agent_id, pairing.candidate_agent_id
        against = old if one_run else f"{old} in {comparison.baseline_run_id}"
        changes = ", ".join(pairing.participant_changes)
        lines.append(f"{new} against {against} ({f'different {changes}' if changes else 'the same agent'})")
        lines += [f"  {line}" for line in _pairing_lines(pairing, comparison)]
    if method := list(_method_lines(comparison)):
        lines += ["How this was compared", *(f"  {line}" for line in method)]
    if comparison.unpaired_agent_ids:
        lines.append(f"Not in the baseline: {format_ids(comparison.unpaired_agent_ids)}.")
    withdrawn = [each for each in comparison.standings if each.HasField("withdrawn_at")]
    lines += [f"{each.agent_id} was withdrawn at {format_time(each.withdrawn_at)}." for each in withdrawn]
    if withdrawn:
        lines.append(f"The others are comparable on: {format_ids(comparison.comparable_case_ids)}.")
    return lines


def clause_lines(gate: comparison_pb2.Gate) -> list[str]:
    clauses = (f"{each.agent_id}: {each.detail}" if each.agent_id else each.detail for each in gate.clauses)
    outcomes = (each.outcome for each in gate.clauses)
    return [f"Gate: {gate.outcome}", *(f"  {o:<12} {c}" for o, c in zip(outcomes, clauses, strict=True))]


def gate_lines(gate: comparison_pb2.Gate) -> list[str]:
    return [*(comparison_lines(gate.comparison) if gate.HasField("comparison") else []), *clause_lines(gate)]


def _standing_json(standing: comparison_pb2.Standing) -> dict[str, Any]:
    def amount(name: str) -> Decimal | None:
        field: Any = f"{name}_micros"
        return to_decimal(getattr(standing, field)) if standing.HasField(field) else None

    counts = {"pass": standing.passed, "fail": standing.failed, "invalid": standing.invalid}
    return {
        "run_id": standing.run_id,
        "agent_id": standing.agent_id,
        "counts": {"planned": standing.planned, **counts},
        "pass_rate": standing.pass_rate,
        "mean_score": standing.mean_score,
        "ratings": {each.name: mean_json(each) for each in standing.ratings},
        "pass_hat_k": {str(k): chance for k, chance in sorted(standing.pass_hat_k.items())},
        "charged": to_decimal(standing.charged_micros),
        "held": to_decimal(standing.held_micros),
        "cost": to_decimal(standing.charged_micros + standing.held_micros + standing.reused_micros),
        "cost_per_pass": amount("cost_per_pass"),
        "cost_per_pass_at_most": amount("cost_per_pass_at_most"),
        "withdrawn_at": standing.withdrawn_at.ToJsonString() if standing.HasField("withdrawn_at") else None,
    }


def _more_cases_json(more: comparison_pb2.MoreCases) -> dict[str, Any]:
    return {"cases": more.cases, "cost": to_decimal(more.cost_micros)}


def _contrast_json(contrast: comparison_pb2.Contrast) -> dict[str, Any]:
    plain = record_to_dict(contrast)
    more = _more_cases_json(contrast.more_cases) if contrast.HasField("more_cases") else None
    return (
        plain | {name: plain.get(name) for name in ("interval", "bounds", "p_value")} | {"more_cases": more}
    )


def _rating_contrast_json(contrast: comparison_pb2.RatingContrast) -> dict[str, Any]:
    plain = record_to_dict(contrast)
    optional = {name: plain.get(name) for name in ("difference", "bounds", "p_value")}
    return (
        plain
        | optional
        | {"baseline": mean_json(contrast.baseline), "candidate": mean_json(contrast.candidate)}
    )


def _cost_json(cost: comparison_pb2.UsageContrast) -> dict[str, Any]:
    return record_to_dict(cost) | {
        "baseline_mean": to_decimal(round(cost.baseline_mean)),
        "candidate_mean": to_decimal(round(cost.candidate_mean)),
    }


def _pairing_json(pairing: comparison_pb2.Pairing, comparison: comparison_pb2.Comparison) -> dict[str, Any]:
    changed = [
        record_to_dict(case) | {"baseline": _verdicts(case.baseline), "candidate": _verdicts(case.candidate)}
        for case in pairing.changed
    ]
    parts = [_contrast_json(part) for part in pairing.parts]
    return record_to_dict(pairing) | {
        "overall": _contrast_json(pairing.overall),
        "parts": parts,
        "changed": changed,
        "cost": _cost_json(pairing.cost) if pairing.HasField("cost") else None,
        "time": record_to_dict(pairing.time) if pairing.HasField("time") else None,
        "summary": " ".join(map(str.strip, _result_lines(pairing, comparison))),
        "ratings": {each.candidate.name: _rating_contrast_json(each) for each in pairing.ratings},
    }


def comparison_json(comparison: comparison_pb2.Comparison) -> dict[str, Any]:
    return record_to_dict(comparison) | {
        "comparable": not comparison.refusals,
        "method": record_to_dict(comparison.method) | {"seed": comparison.method.seed},
        "standings": [_standing_json(standing) for standing in comparison.standings],
        "pairings": [_pairing_json(pairing, comparison) for pairing in comparison.pairings],
        "more_cases_for_margin": {
            agent_id: _more_cases_json(more)
            for agent_id, more in sorted(comparison.more_cases_for_margin.items())
        },
    }


def gate_json(gate: comparison_pb2.Gate) -> dict[str, Any]:
    return {
        "outcome": gate.outcome,
        "policy": gate.policy,
        "clauses": [
            record_to_dict(clause) | {"agent_id": clause.agent_id or None} for clause in gate.clauses
        ],
        "waiting_review_ids": list(gate.waiting_review_ids),
        "comparison": comparison_json(gate.comparison) if gate.HasField("comparison") else None,
    }
