"""The request that the host makes of a plan. It is read back as an agent's would be, and must agree."""

from collections.abc import Mapping
from dataclasses import dataclass

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.identity import short
from counterfoil.providers.plan import Plan
from counterfoil.providers.profile import Profile
from counterfoil.providers.routes import PurchaseRoute, UploadRoute
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.exchanges import Outgoing
from counterfoil_submitter.fingerprints import describe
from counterfoil_submitter.hosting.encoding import as_form, as_json
from counterfoil_submitter.inputs import Inputs, read_fields, reading
from counterfoil_submitter.inquiries import USER_AGENT
from counterfoil_submitter.plans import check_plan, route_of, with_inputs
from counterfoil_submitter.refusals import too_large, unreadable
from counterfoil_submitter.routing import Match


@dataclass(frozen=True)
class Draft:
    match: Match
    # The plan's body, with an Input for each file.
    fields: object
    request: pb.PaidRequest
    outgoing: Outgoing
    # The digests of the inputs that must be uploaded first. `outgoing` has stand-ins for their links.
    uploads: list[str]


def upload_route(profile: Profile) -> UploadRoute | None:
    return next((route for route in profile.uploads if route.by_host), None)


def outgoing_of(match: Match, fields: object, store: ArtifactStore, urls: Mapping[str, str]) -> Outgoing:
    """It blocks."""
    route = match.route
    assert isinstance(route, PurchaseRoute)
    if route.sending.encoding == "multipart":
        encoded = as_form(fields, store)
    else:
        encoded = as_json(fields, match.account.profile, store, urls)
    headers = [USER_AGENT, ("content-type", encoded.content_type), *route.sending.headers.items()]
    return Outgoing(match.account, match.target, route.auth, headers, encoded.body)


def to_upload(match: Match, digests: list[str], store: ArtifactStore) -> list[str]:
    assert isinstance(match.route, PurchaseRoute)
    route = upload_route(match.account.profile)
    if not (route and route.by_host and match.route.sending.encoding == "json"):
        return []
    return [digest for digest in digests if store.size(digest) > route.by_host.over_bytes]


def draft_of(account: Account, plan: Plan, given: Mapping[str, str], store: ArtifactStore) -> Draft:
    """Raises Refused. It blocks."""
    planned = check_plan(account, plan, given, store)
    match, fields = route_of(account, plan.route), with_inputs(plan.body, given)
    uploads = to_upload(match, list(planned.inputs), store)
    stand_ins = {each: f"https://upload.invalid/{short(each, 64)}" for each in uploads}
    inputs = Inputs(account.profile, store)
    with reading():
        outgoing = outgoing_of(match, fields, store, stand_ins)
        if outgoing.body.size > limits.REQUEST_BYTES:
            raise too_large("a request", limits.REQUEST_BYTES)
        headers = {name.lower(): value for name, value in outgoing.headers}
        body = read_fields(outgoing.body, headers["content-type"], store)
        links = {url: each for each, url in stand_ins.items()}
        described = describe(
            match, inputs.resolve(inputs.find({"body": body, "query": {}}), links), inputs, headers
        )
    if described.request.content_sha256 != planned.content_sha256:
        refused = unreadable(
            "it would not arrive as it is planned. An input cannot stand in a prompt, "
            "and a form carries no empty list or object and no list of them"
        )
        refused.request = planned
        raise refused
    outgoing.build()
    store.put(described.stored)
    return Draft(match, fields, described.request, outgoing, uploads)
