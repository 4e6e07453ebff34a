"""Shows what a run would buy and check, before it does."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict

from counterfoil.cli import output
from counterfoil.money import format_amount, format_money
from counterfoil.project.load import LocalSuite
from counterfoil.project.review_plans import PlannedReview, planned_reviews
from counterfoil.project.staged_estimate import Estimate
from counterfoil.reports.comparison import format_ids
from counterfoil.v1.dispatcher_pb2 import LanePreview
from counterfoil.v1.run_pb2 import Manifest


def show_estimate(estimate: Estimate, *, errors: bool = False) -> None:
    if not estimate.purchases:
        output.say("No purchase is planned.", errors=errors)
        return
    rows = (
        (
            each.case_id,
            each.item_id,
            f"{each.provider}/{each.kind}",
            each.model,
            format_amount(each.greatest_micros),
        )
        for each in estimate.purchases
    )
    output.console(errors=errors).print(output.table(["Case", "Item", "Channel", "Model", ">At most"], rows))
    lanes = " x ".join(
        (
            output.pluralize(len(estimate.agent_ids), "agent"),
            output.pluralize(estimate.repetitions, "repetition"),
        )
    )
    lanes = output.pluralize(len(estimate.lanes), "lane") if estimate.lanes else lanes
    output.say(
        f"{lanes}: at most {format_money(estimate.total_micros, estimate.currency)}", "bold", errors=errors
    )


def _lacking(estimate: Estimate, lane: LanePreview) -> Iterator[str]:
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


def show_lanes(estimate: Estimate, *, errors: bool = False) -> None:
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
    output.console(errors=errors).print(output.table(["Lane", "Runs", "Buys", "Cites"], rows))
    for line in (each for lane in estimate.lanes for each in _lacking(estimate, lane)):
        output.say(line, "yellow", errors=errors)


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
    output.console().print(output.table(["Case", "Review", "Rubric", "When", "Answered by"], rows))
    by_person = Counter(each.timing for each in reviews if each.needs_person_for)
    said = f"{output.pluralize(by_person['gate'], 'gate')} will need a person while the run's clock runs"
    later = f", and {output.pluralize(by_person['after'], 'review')} afterwards" if by_person["after"] else ""
    output.say(f"{said}{later}." if by_person else "No review needs a person.", "bold")


def show_dry_run(suite: LocalSuite, manifest: Manifest, estimate: Estimate, *, as_json: bool) -> None:
    items = ((each.case_id, each.item_id) for each in estimate.purchases)
    reviews = list(planned_reviews(suite, manifest.spec, items))
    if as_json:
        output.print_json(
            plan_json(manifest, estimate)
            | {"reviews": [vars(each) | {"needs_person": bool(each.needs_person_for)} for each in reviews]}
        )
        return
    _show_assertions(manifest)
    if reviews:
        output.say()
        _show_reviews(reviews)
    output.say()
    show_lanes(estimate)
    show_estimate(estimate)
    output.say(f"\nDry run {manifest.run_id} is stored. No agent was started, and nothing was bought.")


def _show_assertions(manifest: Manifest) -> None:
    rows = [
        (case.case_id, each.id, each.layer, each.bucket)
        for case in manifest.spec.cases
        for each in case.assertions
    ]
    output.console().print(output.table(["Case", "Assertion", "Layer", "Bucket"], rows))
    output.say(f"{output.pluralize(len(rows), 'assertion')} for each agent and repetition.", "bold")


def plan_json(manifest: Manifest, estimate: Estimate) -> dict[str, Any]:
    assertions = {
        case.case_id: [
            {"id": each.id, "status": "NOT_RUN", "layer": each.layer, "bucket": each.bucket}
            for each in case.assertions
        ]
        for case in manifest.spec.cases
    }
    return {
        "run_id": manifest.run_id,
        "path": None,
        "dry_run": True,
        "currency": estimate.currency,
        "greatest_cost": format_amount(estimate.total_micros),
        "purchases": [
            {name: value for name, value in vars(each).items() if name != "greatest_micros"}
            | {"greatest_cost": format_amount(each.greatest_micros)}
            for each in estimate.purchases
        ],
        "lanes": [
            MessageToDict(lane, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
            for lane in estimate.lanes
        ],
        "trials": [
            {
                "trial_id": trial.trial_id,
                "agent_id": trial.agent_id,
                "case_id": trial.case_id,
                "repetition": trial.repetition,
                "verdict": None,
                "score": None,
                "assertions": assertions[trial.case_id],
            }
            for trial in manifest.trials
        ],
    }
