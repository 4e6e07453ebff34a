"""Gives a plan the fields that its run has frozen."""

import copy
import json
from collections.abc import Iterator, Mapping

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.patterns import fill_path
from counterfoil.providers.plan import INPUT, Plan
from counterfoil.providers.plan_fields import Completion, shown
from counterfoil.providers.routes import PurchaseRoute
from counterfoil.v1 import submitter_pb2 as pb
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.hosting.drafts import draft_of
from counterfoil_submitter.plans import as_problem, load_plan, route_of, with_inputs
from counterfoil_submitter.refusals import Refused
from counterfoil_submitter.routing import Match


def _input_lines(value: object, digests: Mapping[str, str], at: str = "body") -> Iterator[str]:
    if isinstance(value, dict) and INPUT in value:
        yield f"{at}: {shown(value)} -> {digests[value[INPUT]]}"
    elif isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _input_lines(child, digests, f"{at}.{shown(str(step))[1:-1]}")


def _route_for(model: str, plan: Plan, match: Match) -> str:
    """The plan's route, with the model in it where the provider has it there."""
    assert isinstance(match.route, PurchaseRoute)
    for source in match.route.model:
        root, _, place = source.at.partition(".")
        if root == "path" and match.target.path.strip("/") != model:
            return model
        if root == "route" and match.values.get(place, model) != model:
            before = match.target.path.removesuffix(plan.route.strip("/"))
            return fill_path(match.route.path, match.values | {place: model}).removeprefix(before)
    return plan.route


def complete_plan(
    account: Account, request: pb.CompletePlanRequest, store: ArtifactStore
) -> pb.CompletePlanResponse:
    """It blocks."""
    response = pb.CompletePlanResponse(plan_digest=request.plan_digest)
    try:
        plan = load_plan(request.plan_digest, store)
        # A plan that nests too deep, or names an input that it may not use, is turned down as it stands.
        with_inputs(plan.body, request.inputs)
        route = plan.route
        if request.model and request.overrule:
            route = _route_for(request.model, plan, route_of(account, route))
        purchase = route_of(account, route).route
        assert isinstance(purchase, PurchaseRoute)
        completion = Completion(copy.deepcopy(plan.body), account.profile.text_fields, request.overrule)
        if route != plan.route:
            completion.assistance.append(f"route: {shown(plan.route)} -> {shown(route)}")
        if request.model:
            completion.fix_model(purchase, request.model)
        completion.fix_params(purchase, request.params)
        if completion.filled_in or completion.assistance:
            completed = json.dumps({"route": route, "body": completion.body}, indent=2)
            response.plan_digest = store.put(completed.encode())
        response.filled_in.extend([*completion.filled_in, *_input_lines(completion.body, request.inputs)])
        response.assistance.extend(completion.assistance)
        response.checked.request.CopyFrom(
            draft_of(account, load_plan(response.plan_digest, store), request.inputs, store).request
        )
    except Refused as refused:
        response.checked.problem.CopyFrom(as_problem(refused))
    return response
