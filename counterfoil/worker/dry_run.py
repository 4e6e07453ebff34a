"""What a run would cost and who would review it, found without starting an agent or buying anything."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from counterfoil.identity import record_to_dict
from counterfoil.money import to_decimal
from counterfoil.project.binding import bind_providers
from counterfoil.project.estimate import OpenEstimate, StagedEstimate, estimate_open_cases, planned_purchases
from counterfoil.project.load import LocalSuite
from counterfoil.rpc.connection import Connection
from counterfoil.suites.review_routing import route
from counterfoil.v1.run_pb2 import Manifest, RunSpec
from counterfoil.worker.create_run import create_run
from counterfoil.worker.listener import Listener
from counterfoil.worker.requests import RunRequest, connection_for, warn_of_retired_models
from counterfoil.worker.reuse import prepare_reuse


@dataclass(frozen=True)
class PlannedReview:
    case_id: str
    item_id: str
    # plan or output.
    subject: str
    rubric_id: str
    # gate or after.
    timing: str
    reviewers: list[str]
    # The participants for whose work no configured reviewer can give the whole approval.
    needs_person_for: list[str]


def planned_reviews(
    suite: LocalSuite, spec: RunSpec, items: Iterable[tuple[str, str]]
) -> Iterator[PlannedReview]:
    @cache
    def answerers(rubric_id: str, kind: str) -> tuple[list[str], list[str]]:
        rubric = suite.registry.rubric(rubric_id)
        routes = {
            each.agent_id: route(spec.reviewers, rubric_id, rubric, kind, each.identity)
            for each in spec.participants
        }
        names = dict.fromkeys(reviewer.name for each in routes.values() for reviewer in each.reviewers)
        return list(names), [agent_id for agent_id, each in routes.items() if each.needs_person]

    for case_id, item_id in items:
        item = suite.registry.case(case_id).items[item_id]
        for subject, rubric_id in item.review.rubrics():
            timing = item.review.timing if subject == "output" else "gate"
            who = answerers(rubric_id, item.kind if subject == "output" else "plan")
            yield PlannedReview(case_id, item_id, subject, rubric_id, timing, *who)


def staged_estimate(request: RunRequest) -> StagedEstimate:
    project, registry, lanes = request.project, request.suite.registry, request.lanes
    if lanes:
        running = {case_id for lane in lanes for case_id in lane.case_ids}
        to_buy = {address for lane in lanes for address in lane.to_buy}
        case_ids = [each for each in registry.cases if each in running]
        declared = planned_purchases(project, registry, case_ids, request.agent_ids)
        purchases = [each for each in declared if f"{each.case_id}/{each.item_id}" in to_buy]
    else:
        purchases = planned_purchases(project, registry, request.case_ids, request.agent_ids)
    return StagedEstimate(
        purchases, request.agent_ids, request.options["repeat"], project.config.currency, lanes
    )


def open_estimate(connection: Connection, request: RunRequest, binding_id: str) -> OpenEstimate:
    """A media model's price is the submitter's to say, so this needs a binding."""
    trials: dict[str, list[str]] = {agent_id: [] for agent_id in request.agent_ids}
    for lane in request.lanes:
        trials[lane.agent_id] += lane.case_ids
    if not request.lanes:
        trials = dict.fromkeys(request.agent_ids, request.case_ids * request.options["repeat"])
    return estimate_open_cases(
        connection,
        request.project,
        request.suite.registry,
        trials,
        repetitions=request.options["repeat"],
        concurrency=request.options["concurrency"] or 0,
        budget_micros=request.budget_micros,
        binding_id=binding_id,
    )


def priced_without_keys(connection: Connection, request: RunRequest, listener: Listener) -> OpenEstimate:
    providers = request.project.providers
    with bind_providers(connection, providers, {}, listener.on_warning, offline=request.offline) as binding:
        return open_estimate(connection, request, binding.id)


@dataclass(frozen=True)
class DryRun:
    suite: LocalSuite
    manifest: Manifest
    estimate: StagedEstimate
    # Only for an evaluation file.
    open_estimate: OpenEstimate | None

    @cached_property
    def reviews(self) -> list[PlannedReview]:
        items = dict.fromkeys((each.case_id, each.item_id) for each in self.estimate.purchases)
        return list(planned_reviews(self.suite, self.manifest.spec, items))

    def summary(self) -> dict[str, Any]:
        assertions = {
            case.case_id: [
                {"id": each.id, "status": "NOT_RUN", "layer": each.layer, "bucket": each.bucket}
                for each in case.assertions
            ]
            for case in self.manifest.spec.cases
        }
        greatest = (self.open_estimate or self.estimate).greatest_micros
        return {
            "run_id": self.manifest.run_id,
            "path": None,
            "dry_run": True,
            "currency": self.estimate.currency,
            "greatest_cost": None if greatest is None else to_decimal(greatest),
            "warning": self.open_estimate.warning if self.open_estimate else None,
            "purchases": [
                {name: value for name, value in vars(each).items() if name != "greatest_micros"}
                | {"greatest_cost": to_decimal(each.greatest_micros)}
                for each in self.estimate.purchases
            ],
            "lanes": [record_to_dict(lane) for lane in self.estimate.lanes],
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
                for trial in self.manifest.trials
            ],
            "reviews": [vars(each) | {"needs_person": bool(each.needs_person_for)} for each in self.reviews],
        }


def dry_run(connection: Connection, request: RunRequest, listener: Listener) -> DryRun:
    """The plan is stored as a run that never starts."""
    connection = connection_for(connection, request)
    warn_of_retired_models(request.project, listener)
    reuse = prepare_reuse(connection, request, listener)
    estimate = staged_estimate(request)
    open_cost = priced_without_keys(connection, request, listener) if request.suite.registry.is_open else None
    manifest = connection.manifest_of(create_run(connection, request, reuse))
    return DryRun(request.suite, manifest, estimate, open_cost)
