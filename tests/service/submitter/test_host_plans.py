"""Host mode: the host completes a participant's plan, and sends it."""

import io
import json
import random

import pytest
from PIL import Image

from counterfoil.providers.profile import builtin_profiles
from counterfoil.v1 import purchase_pb2, submitter_pb2
from tests.support.footage import recording
from tests.support.purchasing import MEDIA_PROVIDERS

PHOTO = {"$input": "photo"}
IMAGE, VIDEO = {"count": "1", "size": "32x32"}, {"count": "1", "seconds": "1"}
SPOKEN = {"messages": [{"role": "user", "content": [{"image": PHOTO}, {"text": "a hill"}]}]}
FRAME = {"type": "image_url", "image_url": {"url": PHOTO}}
SMALL = {"size": "32x32"}
# Provider, route, body, the frozen model and the frozen params. No plan states what is frozen.
PLANS = [
    ("openai", "images/generations", {"prompt": "a hill"}, "gpt-image-1", IMAGE),
    ("openai", "images/edits", {"prompt": "a hïll\r\n", "image": [PHOTO], "x": None}, "gpt-image-1", IMAGE),
    ("openai", "images/variations", {"image": PHOTO}, "dall-e-2", IMAGE),
    ("openai", "audio/speech", {"input": "A", "voice": "alloy"}, "tts-1", {}),
    ("openai", "audio/transcriptions", {"file": {"$input": "talk"}}, "whisper-1", {}),
    ("fal", "fal-ai/kling-video/x", {"image_url": PHOTO, **SMALL}, "fal-ai/kling-video/x", VIDEO),
    ("replicate", "models/acme/flux/predictions", {"input": {"image": PHOTO}}, "acme/flux", IMAGE),
    ("replicate", "deployments/acme/flux/predictions", {"input": {"image": PHOTO}}, "acme/flux", IMAGE),
    ("replicate", "predictions", {"input": {"image": PHOTO}}, "acme/flux:0f3a", IMAGE),
    ("ark", "contents/generations/tasks", {"content": [FRAME], **SMALL}, "seedance", VIDEO),
    ("ark", "images/generations", {"prompt": "a hill", "image": PHOTO}, "seedream", IMAGE),
    ("dashscope", "video-generation/video-synthesis", {"input": {"img_url": PHOTO, **SMALL}}, "i2v", VIDEO),
    ("dashscope", "image2image/image-synthesis", {"input": {"images": [PHOTO]}}, "wan", IMAGE),
    ("dashscope", "image-generation/generation", {"input": SPOKEN}, "wan", IMAGE),
    ("dashscope", "multimodal-generation/generation", {"input": SPOKEN}, "qwen-image", IMAGE),
]


def noise(side):
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(side).randbytes(3 * side * side)).save(file, "PNG")
    return file.getvalue()


class Step:
    """One item of a participant in host mode."""

    def __init__(self, services, provider, route, body, model="", params=None, *, side=16, overrule=False):
        self.services, self.provider = services, provider
        self.buyer = services.attach().agent(execution_mode="host_controlled_repair")
        name, content = ("talk", recording()) if "talk" in str(body) else ("photo", noise(side))
        self.inputs = {name: services.store.put(content)}
        self.written = services.store.put(json.dumps({"route": route, "body": body}).encode())
        self.where = {
            "binding_id": self.buyer.binding.id,
            "provider": services.named(provider),
            "inputs": self.inputs,
        }
        self.completed = services.submitter.CompletePlan(
            submitter_pb2.CompletePlanRequest(
                **self.where, plan_digest=self.written, model=model, params=params, overrule=overrule
            )
        )
        self.request = self.completed.checked.request
        self.plan = json.loads(services.store.read(self.completed.plan_digest))

    def permitted(self, **changes):
        fields = {
            "approved_inputs": self.inputs.values(),
            "plan_sha256": self.written,
            "approved_content_sha256": self.request.content_sha256,
        }
        assert self.buyer.permit(self.provider, self.request.kind, **fields | changes) is None
        return self

    def submit(self, try_number=1):
        host = purchase_pb2.HostSubmission(
            try_number=try_number, filled_in=self.completed.filled_in, assistance=self.completed.assistance
        )
        return self.services.submitter.SubmitPlan(
            submitter_pb2.SubmitPlanRequest(
                **self.where,
                session_id=self.buyer.session.id,
                plan_digest=self.completed.plan_digest,
                host=host,
            )
        )


def test_every_route_that_a_plan_can_name_is_bought_as_it_was_approved(services):
    steps = [Step(services, *plan).permitted() for plan in PLANS]
    for step in steps:
        step.submit()

    for step, (provider, route, _, model, params) in zip(steps, PLANS, strict=True):
        [bought] = step.buyer.settled()
        approved = step.buyer.plan(provider, route, step.plan["body"], **step.inputs).request
        assert bought.state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED, (route, bought.detail)
        assert (bought.plan_sha256, bought.request.content_sha256) == (step.written, approved.content_sha256)
        assert json.loads(services.store.read(bought.executed_request_sha256))["path"].endswith(route)
        assert bought.request.model == model
        assert params.items() <= dict(bought.request.params).items()
        assert [bool(output.digest) for output in bought.outputs] == [True]
        assert (bought.submitted_by, bought.filled_in, bought.assistance) == (
            "host",
            step.completed.filled_in,
            [],
        )
    assert [each["units"] for each in services.practice.bill()] == [1] * len(PLANS)
    # fal's other routes are on hosts that a plan cannot name.
    sold = {(name, route.name) for name in MEDIA_PROVIDERS for route in builtin_profiles()[name].purchases}
    assert sold - {(step.provider, step.request.route) for step in steps} == {
        ("fal", "run"),
        ("fal", "run-by-get"),
        # A plan buys an output, and no turn of a language model.
        ("openai", "responses/image_generation"),
    }


def test_what_is_filled_in_is_listed_and_a_whole_plan_is_left_as_it_is(services):
    body = {"input": {"prompt": "a hill", "images": [PHOTO]}}
    step = Step(services, "dashscope", "image2image/image-synthesis", body, "wan", IMAGE)
    photo = f'body.input.images.0: {{"$input": "photo"}} -> {step.inputs["photo"]}'

    assert step.plan["body"] == body | {"model": "wan", "parameters": {"n": 1, "size": "32x32"}}
    assert step.completed.filled_in == [
        'body.model: (none) -> "wan"',
        "body.parameters.n: (none) -> 1",
        'body.parameters.size: (none) -> "32x32"',
        photo,
    ]
    whole = Step(
        services, "dashscope", "image2image/image-synthesis", step.plan["body"], "wan", IMAGE, overrule=True
    )
    assert (whole.completed.plan_digest, whole.completed.filled_in) == (whole.written, [photo])


@pytest.mark.parametrize(
    ("plan", "assistance"),
    [
        (
            ("fal", "fal-ai/veo3", {"duration": "8s"}, "fal-ai/kling-video/x", VIDEO),
            ['route: "fal-ai/veo3" -> "fal-ai/kling-video/x"', 'body.duration: "8s" -> "1s"'],
        ),
        (
            ("fal", "fal-ai/flux", {"image_size": {"width": 9}}, "fal-ai/flux", IMAGE),
            ['body.image_size: {"width": 9} -> "32x32"'],
        ),
        (
            ("replicate", "models/a/b/predictions", {"input": {"size": "32x32"}}, "acme/flux", IMAGE),
            ['route: "models/a/b/predictions" -> "models/acme/flux/predictions"'],
        ),
        (
            ("ark", "contents/generations/tasks", {"model": "old", "frames": 48}, "new", VIDEO),
            ['body.model: "old" -> "new"', "body.frames: 48 -> 24"],
        ),
    ],
)
def test_a_given_value_is_replaced_only_when_overruled_and_that_is_assistance(services, plan, assistance):
    left, overruled = Step(services, *plan), Step(services, *plan, overrule=True)

    assert (left.completed.plan_digest, left.completed.assistance) == (left.written, [])
    assert (overruled.completed.assistance, overruled.completed.filled_in) == (assistance, [])
    assert overruled.request.model == plan[3]
    assert plan[4].items() <= dict(overruled.request.params).items()


def test_the_host_never_writes_in_a_prompt(services):
    body = {"model": "seedance", "content": [{"type": "text", "text": "waves --dur 8"}]}
    worded = Step(services, "ark", "contents/generations/tasks", body, "seedance", VIDEO, overrule=True)
    assert (worded.completed.plan_digest, worded.request.params["seconds"]) == (worded.written, "8")

    inserted = Step(services, "openai", "images/generations", {"prompt": PHOTO})
    assert "cannot stand in a prompt" in inserted.completed.checked.problem.message
    assert inserted.submit().refused.id == inserted.submit().refused.id
    assert [each.reason for each in inserted.buyer.refusals()] == [
        purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST
    ]
    assert services.practice.requests() == []


def test_a_repeat_sends_nothing_whatever_became_of_the_try(services, in_background):
    services.practice.fault(action="refuse", status=429, times=1)
    step = Step(services, *PLANS[1]).permitted()

    first = {future.result().submission_id for future in [in_background(step.submit) for _ in range(4)]}
    [failed] = step.buyer.settled()
    assert first == {failed.id} == {step.submit().submission_id}
    assert len(services.practice.requests("create")) == 1

    step.submit(try_number=2)
    assert [(each.attempt_id, each.duplicates) for each in step.buyer.settled()] == [
        ("1.1.1", 0),
        ("1.1.2", 0),
    ]
    assert len(services.practice.bill()) == 1


@pytest.mark.parametrize(
    "plan", [PLANS[6], ("fal", "fal-ai/flux", {"image_url": PHOTO}, "fal-ai/flux", IMAGE)]
)
def test_a_large_input_is_uploaded_once_and_only_with_leave(services, plan):
    unapproved = Step(services, *plan, side=320).permitted(approved_inputs=[])
    assert unapproved.submit().refused.reason == purchase_pb2.REFUSAL_REASON_UNAPPROVED_INPUT
    assert services.practice.requests() == []

    services.practice.fault(on="upload", action="refuse", status=500, times=1)
    step = Step(services, *plan, side=320).permitted()
    step.submit()
    [unsent] = step.buyer.settled()
    assert (unsent.state, unsent.held_micros) == (purchase_pb2.SUBMISSION_STATE_NOT_SENT, 0)
    assert "could not be uploaded: HTTP 500" in unsent.detail

    step.submit(try_number=2)
    _, bought = step.buyer.settled()
    assert bought.state == purchase_pb2.SUBMISSION_STATE_SUCCEEDED
    assert bought.request.content_sha256 == step.request.content_sha256
    [task] = services.practice.bill()
    assert "data:" not in json.dumps(task)


def test_a_plan_other_than_the_approved_one_is_refused(services):
    step = Step(services, *PLANS[0]).permitted(approved_content_sha256="sha256:" + "0" * 64)

    assert step.submit().refused.reason == purchase_pb2.REFUSAL_REASON_PLAN_MISMATCH
    assert services.practice.requests() == []
