"""Shows what a run would buy and check, before it does."""

from collections import Counter
from collections.abc import Iterator

from counterfoil.formats.rubric import medium_of, whole_of
from counterfoil.money import format_amount, format_money
from counterfoil.project.estimate import OpenEstimate, StagedEstimate
from counterfoil.project.load import LocalSuite
from counterfoil.reports.formatting import format_ids
from counterfoil.reports.safe_text import pluralize, printable, truncate
from counterfoil.suites.review_routing import raters
from counterfoil.terminal import print_table, say
from counterfoil.v1.dispatcher_pb2 import LanePreview
from counterfoil.v1.run_pb2 import Manifest
from counterfoil.worker.dry_run import DryRun, PlannedReview, planned_reviews

_SAMPLES_SHOWN = 3


def show_estimate(estimate: StagedEstimate, *, errors: bool = False) -> None:
    if not estimate.purchases:
        say("No purchase is planned.", errors=errors)
        return
    rows = (
        (
            each.case_id,
            each.item_id,
            f"{each.provider}/{each.kind}",
            each.model
            if each.agent_ids == estimate.agent_ids
            else f"{each.model} ({format_ids(each.agent_ids)})",
            format_amount(each.greatest_micros),
        )
        for each in estimate.purchases
    )
    print_table(["Case", "Item", "Channel", "Model", ">At most"], rows, errors=errors)
    lanes = " x ".join(
        (
            pluralize(len(estimate.agent_ids), "agent"),
            pluralize(estimate.repetitions, "repetition"),
        )
    )
    lanes = pluralize(len(estimate.lanes), "lane") if estimate.lanes else lanes
    say(
        f"{lanes}: at most {format_money(estimate.greatest_micros, estimate.currency)}", "bold", errors=errors
    )


def _shortages(estimate: StagedEstimate, lane: LanePreview) -> Iterator[str]:
    for address, why in sorted(lane.blocked.items()):
        yield f"{lane.agent_id} #{lane.repetition} does not buy {address}: {why}"
    kinds = {f"{each.case_id}/{each.item_id}": each.kind for each in estimate.purchases}
    for kind, count in Counter(kinds[address] for address in lane.to_buy).items():
        if kind in lane.allotted and lane.allotted[kind] < count:
            left = lane.slots_left[kind]
            remedy = (
                f"Add --allot {kind}={min(count, left)} to draw on the reserve"
                if left > lane.allotted[kind]
                else "None is left, unless the suite's `quota` is raised"
            )
            has = f"{lane.allotted[kind]} of the {count} {kind} slots that it needs"
            yield f"{lane.agent_id} #{lane.repetition} has {has}. {remedy}."


def show_lanes(estimate: StagedEstimate, *, errors: bool = False) -> None:
    """Of a run with a parent."""
    if not estimate.lanes:
        return
    rows = (
        (
            f"{lane.agent_id} #{lane.repetition}",
            *(format_ids(each) if each else None for each in (lane.case_ids, lane.to_buy, lane.cited)),
        )
        for lane in estimate.lanes
    )
    print_table(["Lane", "Runs", "Buys", "Cites"], rows, errors=errors)
    for line in (each for lane in estimate.lanes for each in _shortages(estimate, lane)):
        say(line, "yellow", errors=errors)


def _show_reviews(reviews: list[PlannedReview]) -> None:
    rows = (
        (
            each.case_id,
            f"{each.item_id} {each.subject}",
            each.rubric_id,
            each.timing,
            ", then ".join([*each.reviewers, *(["a person"] if each.needs_person_for else [])]),
        )
        for each in reviews
    )
    print_table(["Case", "Review", "Rubric", "When", "Answered by"], rows)
    by_person = Counter(each.timing for each in reviews if each.needs_person_for)
    said = f"{pluralize(by_person['gate'], 'gate')} will need a person while the run's clock runs"
    later = f", and {pluralize(by_person['after'], 'review')} afterwards" if by_person["after"] else ""
    say(f"{said}{later}." if by_person else "No review needs a person.", "bold")


def _show_assertions(manifest: Manifest) -> None:
    rows = [
        (case.case_id, each.id, each.layer, each.bucket)
        for case in manifest.spec.cases
        for each in case.assertions
    ]
    print_table(["Case", "Assertion", "Layer", "Bucket"], rows)
    say(f"{pluralize(len(rows), 'assertion')} for each agent and repetition.", "bold")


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
    if estimate.warning:
        yield estimate.warning


def show_cost(estimate: OpenEstimate, *, errors: bool) -> None:
    first, *rest = _cost_lines(estimate)
    say(first, "bold", errors=errors)
    say("\n".join(rest), errors=errors)


def _show_samples(suite: LocalSuite, manifest: Manifest) -> None:
    registry, cases = suite.registry, manifest.spec.cases
    for planned in cases[:_SAMPLES_SHOWN]:
        case = registry.case(planned.case_id)
        say(f"\n{planned.case_id}", "bold")
        say(f"  prompt: {truncate(printable(case.prompt.text), 400)}")
        for name, given in case.inputs.items():
            say(f"  {name}: {given.file}")
    if more := cases[_SAMPLES_SHOWN:]:
        say(f"\nAnd {pluralize(len(more), 'more sample')}.")
    first_id = cases[0].case_id
    first = registry.case(first_id)
    say(f"\nThe checks on {first_id}:", "bold")
    for check_id, placed in registry.open_checks[first_id].items():
        words = placed.check.body.expected(first)
        if review := placed.check.review:
            rubric = registry.rubric(first.items[review.item].review.output or "")
            words = rubric.criteria[check_id].judged or words
        say(f"  {check_id}: {printable(words)}")
    for review_plan in planned_reviews(suite, manifest.spec, ((first_id, name) for name in first.items)):
        who = [*review_plan.reviewers, *(["a person"] if review_plan.needs_person_for else [])]
        say(f"  {review_plan.item_id} is judged by {', then '.join(who)}.")
    for check in filter(None, (placed.check.rating for placed in registry.open_checks[first_id].values())):
        needs = whole_of(medium_of(first.items[check.item].kind), audible=True)
        say(f"  {check.name} is given by {', then '.join(raters(manifest.spec.reviewers, check, needs))}.")


def show_dry_run(plan: DryRun) -> None:
    if plan.open_estimate:
        show_cost(plan.open_estimate, errors=False)
        _show_samples(plan.suite, plan.manifest)
        say("\nThis was a dry run. No agent was started, and nothing was bought.")
        return
    _show_assertions(plan.manifest)
    if plan.reviews:
        say()
        _show_reviews(plan.reviews)
    say()
    show_lanes(plan.estimate)
    show_estimate(plan.estimate)
    say(f"\nDry run {plan.manifest.run_id} is stored. No agent was started, and nothing was bought.")
