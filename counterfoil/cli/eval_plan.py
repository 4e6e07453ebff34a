"""Shows what a run of open cases can cost, before it starts, and what a dry run of one would send."""

from collections.abc import Iterator
from typing import Any

from counterfoil.cli import output
from counterfoil.money import format_amount, format_money
from counterfoil.project.load import LocalSuite
from counterfoil.project.open_estimate import OpenEstimate
from counterfoil.project.review_plans import planned_reviews
from counterfoil.reports.safe_text import pluralize, printable, truncate
from counterfoil.v1.run_pb2 import Manifest

_SAMPLES_SHOWN = 3


def _cost_lines(estimate: OpenEstimate) -> Iterator[str]:
    def money(micros: int) -> str:
        return format_money(micros, estimate.currency)

    greatest, budget = estimate.greatest_micros, estimate.budget_micros
    if greatest is None:
        yield "Only its --budget will bound what this costs, since the file gives no `trial_budget`."
    elif budget is None or greatest == budget:
        yield f"This can cost at most {money(greatest)}{'' if budget is None else ', its budget'}."
    else:
        yield f"This can cost at most {money(greatest)}, of a budget of {money(budget)}."
    size = [pluralize(estimate.samples, "sample"), pluralize(len(estimate.agents), "agent")]
    if estimate.repetitions > 1:
        size.append(pluralize(estimate.repetitions, "repetition"))
    each = estimate.trial_budget_micros
    allowance = "" if each is None else f" Each may spend {money(each)}."
    at_once = min(estimate.concurrency, estimate.trials)
    yield f"{pluralize(estimate.trials, 'trial')} ({', '.join(size)}), up to {at_once:,} at once.{allowance}"
    certain = sum(agent.greatest_micros or 0 for agent in estimate.agents if agent.is_exact)
    if budget is not None and certain > budget:
        yield f"The media models alone need up to {money(certain)}, so the budget may not reach every sample."


def show_cost(estimate: OpenEstimate, *, errors: bool) -> None:
    first, *rest = _cost_lines(estimate)
    output.say(first, "bold", errors=errors)
    output.say("\n".join(rest), errors=errors)


def cost_json(estimate: OpenEstimate) -> dict[str, Any]:
    greatest = estimate.greatest_micros
    return {"greatest_cost": None if greatest is None else format_amount(greatest)}


def show_samples(suite: LocalSuite, manifest: Manifest) -> None:
    registry, cases = suite.registry, manifest.spec.cases
    for planned in cases[:_SAMPLES_SHOWN]:
        case = registry.case(planned.case_id)
        output.say(f"\n{planned.case_id}", "bold")
        output.say(f"  prompt: {truncate(printable(case.prompt.text), 400)}")
        for name, given in case.inputs.items():
            output.say(f"  {name}: {given.file}")
    if more := cases[_SAMPLES_SHOWN:]:
        output.say(f"\nAnd {pluralize(len(more), 'more sample')}.")
    first_id = cases[0].case_id
    first = registry.case(first_id)
    output.say(f"\nThe checks on {first_id}:", "bold")
    for check_id, placed in registry.open_checks[first_id].items():
        words = placed.check.body.expected(first)
        if review := placed.check.review:
            rubric = registry.rubric(first.items[review.item].review.output or "")
            words = rubric.criteria[check_id].judged or words
        output.say(f"  {check_id}: {printable(words)}")
    for review_plan in planned_reviews(suite, manifest.spec, ((first_id, name) for name in first.items)):
        who = [*review_plan.reviewers, *(["a person"] if review_plan.needs_person_for else [])]
        output.say(f"  {review_plan.item_id} is judged by {', then '.join(who)}.")
