"""Reads a plan as the request that it describes."""

from collections.abc import Mapping
from urllib.parse import quote

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.documents.document import MAX_FILE_BYTES
from counterfoil.errors import InputError
from counterfoil.providers.plan import INPUT, Plan, parse_plan
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.fingerprints import describe
from counterfoil_submitter.forms import Input
from counterfoil_submitter.inputs import Inputs, reading
from counterfoil_submitter.refusals import Refused, unreadable
from counterfoil_submitter.routing import Action, Match, Target, find_route


def with_inputs(value: object, digests: Mapping[str, str], depth: int = 0) -> object:
    if depth > limits.NESTING:
        raise unreadable(f"it nests more than {limits.NESTING} deep")
    if isinstance(value, list):
        return [with_inputs(child, digests, depth + 1) for child in value]
    if not isinstance(value, dict):
        return value
    if INPUT not in value:
        return {name: with_inputs(child, digests, depth + 1) for name, child in value.items()}
    name = value[INPUT]
    if len(value) > 1 or not isinstance(name, str):
        raise unreadable(f'an input is written {{"{INPUT}": "its name"}}, with nothing beside it')
    if name not in digests:
        raise Refused(
            pb.REFUSAL_REASON_UNAPPROVED_INPUT,
            f"the plan uses the input {name[:80]!r}. It may use: {', '.join(sorted(digests)) or 'none'}.",
        )
    return Input(digests[name])


def route_of(account: Account, route: str) -> Match:
    profile = account.profile
    host, _, base = (profile.plan_base or profile.hosts[0]).partition("/")
    path = quote(route.strip("/"), errors="replace")
    for whole in (f"/{base}/{path}" if base else f"/{path}", f"/{path}"):
        match = find_route([account], Target("POST", host, whole))
        if match and match.action is Action.BUY:
            return match
    raise Refused(
        pb.REFUSAL_REASON_UNKNOWN_ROUTE,
        f"{account.provider} sells nothing at {route!r}. A plan's route is what follows {host}/{base}.",
    )


def load_plan(digest: str, store: ArtifactStore) -> Plan:
    with store.open(digest) as file:
        try:
            return parse_plan(file.read(MAX_FILE_BYTES + 1), "plan")
        except InputError as error:
            raise unreadable(str(error).rstrip(".")) from None


def as_problem(refused: Refused) -> pb.Refusal:
    return pb.Refusal(reason=refused.reason, message=refused.message, request=refused.request)


def check_plan(
    account: Account, plan: Plan, given: Mapping[str, str], store: ArtifactStore
) -> pb.PaidRequest:
    """Raises Refused. It blocks."""
    match = route_of(account, plan.route)
    inputs = Inputs(account.profile, store)
    with reading():
        fields = inputs.resolve(inputs.find({"body": with_inputs(plan.body, given), "query": {}}), {})
    described = describe(match, fields, inputs, {})
    store.put(described.stored)
    return described.request
