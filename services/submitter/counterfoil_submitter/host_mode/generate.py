"""Makes a plan of a `generate` agent's prompt, inputs and params. It blocks."""

import json

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.documents.document import MAX_FILE_BYTES
from counterfoil.kinds import MEDIA_KINDS
from counterfoil.providers.generate import Fields, RequestTemplate, inputs_named
from counterfoil.providers.plan import INPUT, Plan
from counterfoil.v1 import purchase_pb2
from counterfoil.v1.submitter_pb2 import GenerateRequest
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.host_mode.plans import HostRequest, host_request_of, with_inputs
from counterfoil_submitter.refusals import Refused, too_large, unreadable
from counterfoil_submitter.requests.encoding import with_media_type
from counterfoil_submitter.requests.forms import InputFile
from counterfoil_submitter.requests.inputs import refusing_unreadable


def _load_params(digest: str, store: ArtifactStore) -> Fields:
    if not digest:
        return {}
    if store.size(digest) > MAX_FILE_BYTES:
        raise too_large("an agent's `params`", MAX_FILE_BYTES)
    try:
        params = json.loads(store.read(digest))
    except (ValueError, RecursionError):
        params = None
    if not isinstance(params, dict):
        raise unreadable("the agent's `params` are not a mapping of the provider's fields")
    return params


def _kind_of(account: Account, request: GenerateRequest) -> str | None:
    """Where the case names no medium, a price that names the model does, or else the model's name."""
    if request.kind in MEDIA_KINDS:
        return request.kind
    prices = account.setup.providers[account.provider].prices_of(request.model)
    kinds = {price.kind for price in prices if price.model != "*"}
    return kinds.pop() if len(kinds) == 1 else account.profile.likely_kind(request.model, {})


def _template(account: Account, request: GenerateRequest) -> RequestTemplate:
    kind = _kind_of(account, request)
    for template in account.profile.generate:
        if template.applies_to(request.model, kind, bool(request.inputs)):
            return template
    raise Refused(
        purchase_pb2.REFUSAL_REASON_UNKNOWN_ROUTE,
        f"{account.provider}'s profile does not say how to ask {request.model} for "
        f"{kind or 'any'} output. Name another provider, or add `generate` to a profile file.",
    )


def _missing_input_field(model: str, template: RequestTemplate, names: list[str]) -> Refused:
    fields = [f"FIELD_{number}" for number in range(1, len(names) + 1)] if names[1:] else ["FIELD"]
    example = ", ".join(
        f"{field}: {{{INPUT}: {json.dumps(name, ensure_ascii=False)}}}"
        for field, name in zip(fields, names, strict=True)
    )
    usual = f" One image usually goes in `{next(iter(template.image))}`." if template.image else ""
    return Refused(
        purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST,
        f"nothing says where {model} takes the input {' and '.join(map(repr, names))}. Give the agent "
        f"`params: {{{example}}}`, with the model's own name for each field.{usual}",
    )


def _plan(account: Account, request: GenerateRequest, store: ArtifactStore) -> Plan:
    template, params = _template(account, request), _load_params(request.params_digest, store)
    # This turns down what nests too deep, or names an input that the case does not have.
    with_inputs(params, request.inputs)
    if lacking := sorted(name for name in template.route_params if params.get(name) is None):
        raise Refused(
            purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST,
            f"{request.model} needs a {lacking[0]}. Give the agent `params: {{{lacking[0]}: ...}}`.",
        )
    image: Fields = {}
    if len(request.inputs) == 1 and not inputs_named(params):
        ((name, digest),) = request.inputs.items()
        if with_media_type(InputFile(digest), store).media_type.startswith("image/"):
            image = template.image_params(name)
    try:
        plan = template.plan(request.model, request.prompt, image, params)
    except ValueError:
        raise unreadable(f"{request.model[:200]!r} is not the name of a model") from None
    if missing := sorted(request.inputs.keys() - inputs_named(plan.body)):
        raise _missing_input_field(request.model, template, missing)
    return plan


def generate_request(account: Account, request: GenerateRequest, store: ArtifactStore) -> HostRequest:
    """Raises Refused."""
    with refusing_unreadable():
        plan = _plan(account, request, store)
    host_request = host_request_of(account, plan, request.inputs, store)
    if request.kind in MEDIA_KINDS and host_request.request.kind != request.kind:
        refused = Refused(
            purchase_pb2.REFUSAL_REASON_NO_PRICE,
            f"the case asks for {request.kind} output, and {request.model} is priced for "
            f"{host_request.request.kind} output. If that is wrong, add a price that names the model, with "
            f"`kind: {request.kind}`, under providers.{account.provider}.prices.",
        )
        refused.request = host_request.request
        raise refused
    return host_request
