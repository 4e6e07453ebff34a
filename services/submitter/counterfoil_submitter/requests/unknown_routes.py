"""The refusal of a route that its profile does not serve: why, or how to add it."""

import json
import re
from typing import get_args

from counterfoil.providers.routes import Method
from counterfoil.v1 import purchase_pb2
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.refusals import Refused
from counterfoil_submitter.requests.routing import RequestTarget, builtin_at, is_api_host

_PLAIN_PATH = re.compile(r"(/[\w.:@~-]+){1,12}", re.ASCII)


def unknown_route(account: Account, target: RequestTarget) -> Refused:
    route = f"{target.method} {target.host}{target.raw_path[:200]}"
    if reason := account.profile.reason_to_refuse(target.method, target.path):
        return Refused(purchase_pb2.REFUSAL_REASON_UNKNOWN_ROUTE, f"{route} {reason.rstrip('.')}.")
    message = f"{account.provider}'s profile does not know {route}, so it cannot say what that costs."
    return Refused(
        purchase_pb2.REFUSAL_REASON_UNKNOWN_ROUTE, "\n".join([message, *_how_to_add(account, target)])
    )


def _how_to_add(account: Account, target: RequestTarget) -> list[str]:
    built_in, file = builtin_at(target.host), f"profiles/{account.provider}.yaml"
    can_be_written = _PLAIN_PATH.fullmatch(target.path[:201]) and target.method in get_args(Method)
    if not (built_in and can_be_written and is_api_host(account.profile, target.host)):
        return ["Use a route that it knows, or add this one to a profile file."]
    name, path = json.dumps(target.path.strip("/")), json.dumps(target.path)
    route = [f"    - method: {target.method}", f"      path: {path}"]
    provider = [
        "And in counterfoil.yaml:",
        "  providers:",
        f"    {account.provider}:",
        f"      profile: {file}",
    ]
    head = ["  format: 1", f"  extends: {built_in}"]
    if target.method == "GET":
        return [f"If it costs nothing, write {file}:", *head, "  free:", *route, *provider]
    return [
        f"To add it, write {file}:",
        *head,
        "  purchases:",
        *route,
        f"      name: {name}",
        "      kind: analysis",
        "      result: {as_requested: [count]}",
        *provider,
        "      prices:",
        f"        - model: {name}",
        "          kind: analysis",
        '          each: "0.10"  # the most that one request can cost',
    ]
