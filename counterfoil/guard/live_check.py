"""Buys a profile's cheapest requests for real, and holds each of its assumptions against the replies."""

import io
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from counterfoil.errors import InputError
from counterfoil.guard.job import Job
from counterfoil.media.images import decode_image
from counterfoil.money import format_money
from counterfoil.providers.probe import LiveRequest
from counterfoil.providers.profile import Profile
from counterfoil.v1.lookup_pb2 import AGREEMENT_DIFFERENT, SearchTasksRequest
from counterfoil.v1.lookup_pb2_grpc import LookupServiceStub
from counterfoil.v1.names import name_of
from counterfoil.v1.outputs import is_error_page
from counterfoil.v1.purchase_pb2 import ModelCall, Submission, SubmissionState

_WAIT_SECONDS = 600
_POLL_SECONDS = 5.0


@dataclass(frozen=True)
class Assumption:
    model: str
    name: str
    # None: the purchase did not show.
    holds: bool | None
    detail: str


# The same, without its model.
_Observed = tuple[str, bool | None, str]


def _send(job: Job, profile: Profile, request: LiveRequest) -> str:
    """Through the proxy, as a guarded program would. Gives the start of a reply that is an error."""
    headers = request.headers | {"Content-Type": "application/json"}
    if auth := profile.auth:
        headers[auth.header] = f"{auth.scheme} {job.access.variables[auth.key_env]}".strip()
    place = request.url.replace("{host}", profile.hosts[0]).replace("{model}", request.model)
    url = f"{job.access.direct_url}/{place}"
    body = json.dumps(request.body).replace('"{model}"', json.dumps(request.model))
    body = body.replace("{id}", job.session.run_id)
    try:
        reply = httpx.post(url, content=body, headers=headers, timeout=_WAIT_SECONDS, trust_env=False)
    except httpx.HTTPError as error:
        return f"The proxy gave no reply ({type(error).__name__})."
    return "" if reply.is_success else f"HTTP {reply.status_code}: {reply.text[:300]}"


def _charge(record: Submission | ModelCall, hold: int | None, currency: str) -> Iterator[_Observed]:
    if not record.HasField("charge_micros"):
        held = format_money(record.held_micros, currency)
        yield "charge", False, f"The reply lacks what its price is counted in, so {held} stays held."
        return
    yield (
        "charge",
        True,
        f"{format_money(record.charge_micros, currency)}. See that the provider's bill says the same.",
    )
    if hold is not None:
        yield "hold", record.charge_micros <= hold, f"{format_money(hold, currency)} was held."


def _of_model_call(call: ModelCall) -> Iterator[_Observed]:
    usage = call.usage
    has_usage = usage.HasField("input_tokens") and usage.HasField("output_tokens")
    counts = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out."
    yield "usage", has_usage, counts if has_usage else "The reply has no usage in the form that is expected."
    yield "model", bool(call.resolved_model), call.resolved_model or "The reply does not name its model."
    yield from _charge(call, None, call.currency)


def _of_outputs(job: Job, submission: Submission) -> Iterator[_Observed]:
    lost = [each.lost or "it is not stored yet" for each in submission.outputs if not each.digest]
    if lost or not submission.outputs:
        yield "outputs", False, "; ".join(lost) or "None is where the profile's `result` looks for them."
        return
    asked, found = int(submission.request.params["count"]), len(submission.outputs)
    yield "outputs", found <= asked, f"{found} stored, of at most {asked}."
    if submission.request.kind == "image":
        try:
            facts = decode_image(io.BytesIO(job.connection.artifacts.read(submission.outputs[0].digest)))
            yield "kind", True, f"An image of {facts.width}x{facts.height}."
        except InputError as error:
            yield "kind", False, f"The output is no image: {error}."
    else:
        yield "kind", not is_error_page(submission, submission.outputs[0]), submission.outputs[0].media_type


def _of_lookup(job: Job, submission: Submission) -> _Observed:
    request = SearchTasksRequest(binding_id=job.binding.id, submission_id=submission.id)
    search = LookupServiceStub(job.connection.channels["submitter"]).SearchTasks(request)
    if search.failure:
        return "lookup", False, f"The task list could not be read: {search.failure}."
    own = (submission.task_id, submission.provider_request_id)
    if (listed := next((each for each in search.candidates if each.task_id in own), None)) is None:
        return "lookup", None, "The task list can be read, and does not show it yet. A list can lag."
    if differing := [each.name for each in listed.fields if each.agreement == AGREEMENT_DIFFERENT]:
        return "lookup", False, f"The task list shows it with another {', '.join(differing)}."
    return "lookup", True, "Were its reply lost, `ledger reconcile` would find it."


def _of_purchase(job: Job, profile: Profile, submission: Submission) -> Iterator[_Observed]:
    route, state = profile.purchase(submission.request.route), name_of(SubmissionState, submission.state)
    if route.request_id:
        found = submission.provider_request_id
        yield "request id", bool(found), found or "There is none where the profile's `request_id` looks."
    if route.task:
        yield "task id", bool(submission.task_id), submission.task_id or submission.detail
    if state != "SUCCEEDED":
        why = (
            submission.detail
            or submission.waiting_for
            or "no status that the profile knows as an end has come"
        )
        yield "success", False, f"{submission.id} is {state}: {why}."
        return
    yield "success", True, f"{submission.id} is {state}."
    yield from _of_outputs(job, submission)
    yield from _charge(submission, submission.request.hold_micros, submission.request.currency)
    if route.lookup:
        yield _of_lookup(job, submission)


def _observe(job: Job, profile: Profile, request: LiveRequest) -> Iterator[_Observed]:
    before = job.statement()
    error = _send(job, profile, request)
    deadline = time.monotonic() + _WAIT_SECONDS
    while (job.still_open(_POLL_SECONDS) or job.open_calls(_POLL_SECONDS)) and time.monotonic() < deadline:
        continue
    after = job.statement()
    if refusals := after.refusals[len(before.refusals) :]:
        yield "request", False, refusals[0].message
        return
    if not error and (after.bought, after.model_calls) == (before.bought, before.model_calls):
        yield "request", False, "It was answered from an earlier purchase. Put {id} in its prompt."
        return
    yield "request", not error, error or "The route, the key and the body were accepted."
    for submission in after.bought[len(before.bought) :]:
        yield from _of_purchase(job, profile, submission)
    for call in after.model_calls[len(before.model_calls) :]:
        if not error:
            yield from _of_model_call(call)


def check_live(job: Job, profile: Profile, request: LiveRequest) -> list[Assumption]:
    return [Assumption(request.model, *each) for each in _observe(job, profile, request)]
