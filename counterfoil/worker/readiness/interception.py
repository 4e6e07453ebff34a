"""Is a purchase from where an agent runs seen, with its parameters, and stopped before the network?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

from counterfoil.home import CONFIG_FILE
from counterfoil.identity import digest_of_bytes
from counterfoil.providers.params import differing_param
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.kinds import HOST_CONTROLLED
from counterfoil.v1.names import name_of
from counterfoil.worker.readiness.canary_requests import CanaryRequest, canary_request
from counterfoil.worker.readiness.checks import BLOCKED, READY, UNKNOWN, Check, Result, known
from counterfoil.worker.readiness.places import Place, Ran
from counterfoil.worker.readiness.scope import Order, Scope, cases_of

NAME = "interception"

_REFUSED = 403


@dataclass(frozen=True)
class _Canary:
    """One for each channel."""

    provider: str
    request: CanaryRequest
    orders: list[Order]


def _is_seen(canary: _Canary, status: int, refusal: pb.Refusal, mode: str) -> bool:
    read = refusal.request
    as_sent = (
        read.provider == canary.provider
        and read.route
        and not differing_param(canary.request.params, read.params)
    )
    for_its_mode = mode != HOST_CONTROLLED or refusal.reason == pb.REFUSAL_REASON_HOST_MODE
    return bool(status == _REFUSED and as_sent and for_its_mode)


def _evidence(canaries: list[_Canary], ran: Ran) -> dict[str, object]:
    stopped = [
        {
            "reason": name_of(pb.RefusalReason, each.reason),
            "provider": each.request.provider,
            "model": each.request.model,
            "params": dict(each.request.params),
        }
        for each in ran.refusals
    ]
    return {"sent": [asdict(canary.request) for canary in canaries], "stopped": stopped, **ran.evidence}


async def _fly(scope: Scope, place: Place, canaries: list[_Canary]) -> Result:
    ran = await place.errand("purchases", requests=[asdict(canary.request) for canary in canaries])
    found = _evidence(canaries, ran)
    if ran.fault:
        remedy = f"Remove what the agent's `env` in {CONFIG_FILE} says about proxies or certificates."
        return Result(BLOCKED, f"A canary could not get through to the proxy: {ran.fault}", remedy, found)
    if astray := [canary for canary, status in zip(canaries, ran.answer, strict=True) if status is None]:
        providers = ", ".join(dict.fromkeys(canary.provider for canary in astray))
        return Result(
            BLOCKED,
            f"The agent's variables would lead its calls to {providers} round the proxy.",
            f"Take the provider's hosts out of NO_PROXY, in the agent's `env` in {CONFIG_FILE}.",
            found,
            cases=cases_of([order for canary in astray for order in canary.orders]),
        )
    seen = map(partial(_is_seen, mode=scope.mode), canaries, ran.answer, ran.refusals)
    if len(ran.refusals) != len(canaries) or not all(seen):
        remedy = "Compare the provider's profile with the evidence. If the profile is right, report this."
        return Result(
            BLOCKED, "The proxy did not record the canaries as they were sent.", remedy, found, "harness"
        )
    why = ", because only the host may buy" if scope.mode == HOST_CONTROLLED else ""
    detail = (
        f"A canary's purchase was read, with its parameters and count, and stopped before the network{why}."
    )
    return Result(READY, detail, evidence=found)


def _request_for(scope: Scope, order: Order) -> CanaryRequest | None:
    setup, kind = scope.project.setup.provider(order.provider), order.item.kind
    pattern = next((price.model for price in setup.prices if price.kind == kind), "*")
    model = order.model or pattern.replace("*", "canary/canary")
    return canary_request(setup.profile, kind, model, order.item.params_as_text)


def plan(scope: Scope, place: Place) -> Iterator[Check]:
    channels: dict[tuple[str, str], list[Order]] = defaultdict(list)
    for order in scope.orders:
        channels[order.provider, order.item.kind].append(order)
    canaries, subjects = [], []
    for (provider, kind), orders in channels.items():
        if provider not in scope.keyless and (request := _request_for(scope, orders[0])):
            canaries.append(_Canary(provider, request, orders))
            subjects.append(f"{provider}/{kind}")
        elif provider not in scope.keyless:
            remedy = "Give the profile a POST route of this kind, on a host that is spelled out."
            unmade = Result(UNKNOWN, f"No canary can be made from the profile of {provider}.", remedy)
            yield place.check(NAME, f"{provider}/{kind}", cases_of(orders), known(unmade), None)
    setup = digest_of_bytes(scope.project.setup.to_bytes())
    basis = [
        scope.mode,
        setup,
        scope.connection.addresses["submitter"],
        [asdict(each.request) for each in canaries],
    ]
    cases = cases_of([order for canary in canaries for order in canary.orders])
    yield place.check(NAME, ", ".join(subjects), cases, partial(_fly, scope, place, canaries), basis)
