"""Is a purchase from where an agent runs seen, with its parameters, and stopped before the network?"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from counterfoil.home import CONFIG_FILE
from counterfoil.identity import digest_of_bytes
from counterfoil.providers.params import differing_param
from counterfoil.providers.patterns import match_path, placeholders_in
from counterfoil.providers.profile import Profile
from counterfoil.providers.routes import PurchaseRoute
from counterfoil.providers.selectors import ValueSource
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import REFUSAL_REASON_HOST_MODE, Refusal, RefusalReason
from counterfoil.v1.run_terms import HOST_CONTROLLED
from counterfoil.worker.readiness.checks import (
    BLOCKED,
    READY,
    UNKNOWN,
    CheckResult,
    PlannedCheck,
    PlannedItem,
    RunScope,
    cases_of,
    known_result,
)
from counterfoil.worker.readiness.environments import AgentEnvironment, ProbeResult

NAME = "interception"

_REFUSED = 403


_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]+))?\}")
_OPTIONAL_PART = re.compile(r"\(\?:[^()]*\)[?*]")
# One output is what a profile assumes, so it would not show that the count is read.
_COUNT = "2"


@dataclass(frozen=True)
class CanaryRequest:
    url: str
    body: dict[str, Any]
    # What the proxy must be seen to have read from it.
    params: dict[str, str]


def _put(body: dict[str, Any], sources: list[ValueSource], value: str) -> bool:
    """False if no source is a plain field of the body."""
    for source in sources:
        root, *steps = source.at.split(".")
        if root == "body" and steps and "*" not in source.at and source == ValueSource(at=source.at):
            for step in steps[:-1]:
                body = body.setdefault(step, {})
            body[steps[-1]] = value
            return True
    return False


def _route_path(route: PurchaseRoute, model: str) -> str | None:
    """The model's place gets the model, and any other the plainest text that its expression allows."""
    # One with a pattern is not the whole of its place.
    selectors = [source.at for source in route.model if not source.pattern]

    def fill(placeholder: re.Match[str]) -> str:
        if f"route.{placeholder[1]}" in selectors:
            return model
        return _OPTIONAL_PART.sub("", placeholder[2]).partition("|")[0] if placeholder[2] else "canary"

    path = (
        f"/{model}"
        if "path" in selectors and placeholders_in(route.path)
        else _PLACEHOLDER.sub(fill, route.path)
    )
    return path if match_path(route.path, path) is not None else None


def canary_request(profile: Profile, kind: str, model: str, params: dict[str, str]) -> CanaryRequest | None:
    """None if the profile has no route that one can be made for."""
    for route in profile.purchases:
        host = next((each for each in route.hosts or profile.hosts if "*" not in each), None)
        if (
            route.method == "POST"
            and route.kind in (None, kind)
            and host
            and (path := _route_path(route, model))
        ):
            body: dict[str, Any] = {"prompt": "A readiness canary. It is never to be bought."}
            _put(body, route.model, model)
            asked = (params | {"count": _COUNT}).items()
            put = {name: value for name, value in asked if _put(body, route.params.get(name, []), value)}
            return CanaryRequest(f"https://{host}{path}", body, put)
    return None


@dataclass(frozen=True)
class _Canary:
    """One for each channel."""

    provider: str
    request: CanaryRequest
    planned_items: list[PlannedItem]


def _is_seen(canary: _Canary, status: int, refusal: Refusal, mode: str) -> bool:
    read = refusal.request
    as_sent = (
        read.provider == canary.provider
        and read.route
        and not differing_param(canary.request.params, read.params)
    )
    for_its_mode = mode != HOST_CONTROLLED or refusal.reason == REFUSAL_REASON_HOST_MODE
    return bool(status == _REFUSED and as_sent and for_its_mode)


def _evidence(canaries: list[_Canary], ran: ProbeResult) -> dict[str, object]:
    stopped = [
        {
            "reason": name_of(RefusalReason, each.reason),
            "provider": each.request.provider,
            "model": each.request.model,
            "params": dict(each.request.params),
        }
        for each in ran.refusals
    ]
    return {"sent": [asdict(canary.request) for canary in canaries], "stopped": stopped, **ran.evidence}


async def _send_canaries(
    scope: RunScope, environment: AgentEnvironment, canaries: list[_Canary]
) -> CheckResult:
    ran = await environment.errand("purchases", requests=[asdict(canary.request) for canary in canaries])
    found = _evidence(canaries, ran)
    if ran.fault:
        remedy = f"Remove what the agent's `env` in {CONFIG_FILE} says about proxies or certificates."
        return CheckResult(
            BLOCKED, f"A canary could not get through to the proxy: {ran.fault}", remedy, found
        )
    if bypassing := [canary for canary, status in zip(canaries, ran.answer, strict=True) if status is None]:
        providers = ", ".join(dict.fromkeys(canary.provider for canary in bypassing))
        return CheckResult(
            BLOCKED,
            f"The agent's variables would lead its calls to {providers} round the proxy.",
            f"Take the provider's hosts out of NO_PROXY, in the agent's `env` in {CONFIG_FILE}.",
            found,
            cases=cases_of([planned for canary in bypassing for planned in canary.planned_items]),
        )
    seen = map(partial(_is_seen, mode=scope.mode), canaries, ran.answer, ran.refusals)
    if len(ran.refusals) != len(canaries) or not all(seen):
        remedy = "Compare the provider's profile with the evidence. If the profile is right, report this."
        return CheckResult(
            BLOCKED, "The proxy did not record the canaries as they were sent.", remedy, found, "harness"
        )
    why = ", because only the host may buy" if scope.mode == HOST_CONTROLLED else ""
    detail = (
        f"A canary's purchase was read, with its parameters and count, and stopped before the network{why}."
    )
    return CheckResult(READY, detail, evidence=found)


def _request_for(scope: RunScope, planned: PlannedItem) -> CanaryRequest | None:
    setup, kind = scope.project.setup.provider(planned.provider), planned.item.kind
    pattern = next((price.model for price in setup.prices if price.kind == kind), "*")
    model = planned.model or pattern.replace("*", "canary/canary")
    return canary_request(setup.profile, kind, model, planned.item.params_as_text)


def plan(scope: RunScope, environment: AgentEnvironment) -> Iterator[PlannedCheck]:
    channels: dict[tuple[str, str], list[PlannedItem]] = defaultdict(list)
    for planned in scope.planned_items:
        if not planned.agent_ids or set(planned.agent_ids) & set(environment.agent_ids):
            channels[planned.provider, planned.item.kind].append(planned)
    canaries, subjects = [], []
    for (provider, kind), planned_items in channels.items():
        if provider not in scope.keyless and (request := _request_for(scope, planned_items[0])):
            canaries.append(_Canary(provider, request, planned_items))
            subjects.append(f"{provider}/{kind}")
        elif provider not in scope.keyless:
            remedy = "Give the profile a POST route of this kind, on a host that is spelled out."
            unmade = CheckResult(UNKNOWN, f"No canary can be made from the profile of {provider}.", remedy)
            yield environment.check(
                NAME, f"{provider}/{kind}", cases_of(planned_items), known_result(unmade), None
            )
    setup = digest_of_bytes(scope.project.setup.to_bytes())
    depends_on = [
        scope.mode,
        setup,
        scope.connection.addresses["submitter"],
        [asdict(each.request) for each in canaries],
    ]
    cases = cases_of([planned for canary in canaries for planned in canary.planned_items])
    yield environment.check(
        NAME, ", ".join(subjects), cases, partial(_send_canaries, scope, environment, canaries), depends_on
    )
