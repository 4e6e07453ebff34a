"""A request that looks like an item's purchase, made from the provider's profile. No I/O."""

import re
from dataclasses import dataclass
from typing import Any

from counterfoil.providers.patterns import match_path, places_in
from counterfoil.providers.profile import Profile
from counterfoil.providers.routes import PurchaseRoute
from counterfoil.providers.selectors import Source

_PLACE = re.compile(r"\{(\w+)(?::([^{}]+))?\}")
_OPTIONAL_PART = re.compile(r"\(\?:[^()]*\)[?*]")
# One output is what a profile assumes, so it would not show that the count is read.
_COUNT = "2"


@dataclass(frozen=True)
class CanaryRequest:
    url: str
    body: dict[str, Any]
    # What the proxy must be seen to have read from it.
    params: dict[str, str]


def _put(body: dict[str, Any], sources: list[Source], value: str) -> bool:
    """False if no source is a plain field of the body."""
    for source in sources:
        root, *steps = source.at.split(".")
        if root == "body" and steps and "*" not in source.at and source == Source(at=source.at):
            for step in steps[:-1]:
                body = body.setdefault(step, {})
            body[steps[-1]] = value
            return True
    return False


def _path(route: PurchaseRoute, model: str) -> str | None:
    """The model's place gets the model, and any other the plainest text that its expression allows."""
    selectors = [source.at for source in route.model]

    def fill(place: re.Match[str]) -> str:
        if f"route.{place[1]}" in selectors:
            return model
        return _OPTIONAL_PART.sub("", place[2]).partition("|")[0] if place[2] else "canary"

    path = f"/{model}" if "path" in selectors and places_in(route.path) else _PLACE.sub(fill, route.path)
    return path if match_path(route.path, path) is not None else None


def canary_request(profile: Profile, kind: str, model: str, params: dict[str, str]) -> CanaryRequest | None:
    """None if the profile has no route that one can be made for."""
    for route in profile.purchases:
        host = next((each for each in route.hosts or profile.hosts if "*" not in each), None)
        if route.method == "POST" and route.kind in (None, kind) and host and (path := _path(route, model)):
            body: dict[str, Any] = {"prompt": "A readiness canary. It is never to be bought."}
            _put(body, route.model, model)
            asked = (params | {"count": _COUNT}).items()
            put = {name: value for name, value in asked if _put(body, route.params.get(name, []), value)}
            return CanaryRequest(f"https://{host}{path}", body, put)
    return None
