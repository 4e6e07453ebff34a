"""A `generate` agent's prompt and inputs, sent to one model with no code of its own."""

import json

import pytest

from counterfoil.v1 import purchase_pb2, submitter_pb2
from tests.service.submitter.test_host_plans import noise

PROMPT = "a hill {model}"
PHOTO = {"$input": "photo"}
SMALL, SHORT = {"size": "32x32"}, {"duration": 1}
TEXT = {"type": "text", "text": PROMPT}
FRAME = {"type": "image_url", "image_url": {"url": PHOTO}, "role": "first_frame"}
DASHSCOPE = "/api/v1/services/aigc"
# Provider, model, params, the path, and the body that the provider's SDK would send.
REQUESTS = [
    ("fal", "fal-ai/flux/dev", SMALL, "/fal-ai/flux/dev", {"prompt": PROMPT, **SMALL}),
    (
        "fal",
        "a/b/image-to-video",
        SHORT,
        "/a/b/image-to-video",
        {"prompt": PROMPT, "image_url": PHOTO, **SHORT},
    ),
    ("fal", "a/b/edit", {}, "/a/b/edit", {"prompt": PROMPT, "image_urls": [PHOTO]}),
    ("fal", "a/b", {"prompt": None, "face": PHOTO}, "/a/b", {"face": PHOTO}),
    ("openai", "gpt", SMALL, "/v1/images/generations", {"model": "gpt", "prompt": PROMPT, **SMALL}),
    ("openai", "gpt", SMALL, "/v1/images/edits", {"model": "gpt", "prompt": PROMPT, "image": PHOTO, **SMALL}),
    (
        "replicate",
        "a/b",
        {"image": PHOTO, "prompt": "mine"},
        "/v1/models/a/b/predictions",
        {"input": {"prompt": "mine", "image": PHOTO}},
    ),
    ("replicate", "a/b:0f", {}, "/v1/predictions", {"version": "a/b:0f", "input": {"prompt": PROMPT}}),
    ("ark", "seedream", {}, "/api/v3/images/generations", {"model": "seedream", "prompt": PROMPT}),
    *(
        (
            "ark",
            "seedance",
            SHORT | placed,
            "/api/v3/contents/generations/tasks",
            {"model": "seedance", "content": [TEXT, FRAME], **SHORT},
        )
        for placed in ({}, {"content": [FRAME]})
    ),
    (
        "dashscope",
        "wan-i2v",
        SHORT | {"negative_prompt": "fog"},
        f"{DASHSCOPE}/video-generation/video-synthesis",
        {
            "model": "wan-i2v",
            "input": {"prompt": PROMPT, "img_url": PHOTO, "negative_prompt": "fog"},
            "parameters": SHORT,
        },
    ),
    (
        "dashscope",
        "wan-t2i",
        {},
        f"{DASHSCOPE}/text2image/image-synthesis",
        {"model": "wan-t2i", "input": {"prompt": PROMPT}, "parameters": {"n": 1}},
    ),
    (
        "dashscope",
        "qwen-image-edit",
        {},
        f"{DASHSCOPE}/multimodal-generation/generation",
        {
            "model": "qwen-image-edit",
            "input": {"messages": [{"role": "user", "content": [{"text": PROMPT}, {"image": PHOTO}]}]},
            "parameters": {"n": 1},
        },
    ),
]


def generate(buyer, provider="fal", model="fal-ai/flux/dev", params=None, inputs=None, **fields):
    store = buyer.services.store
    request = submitter_pb2.GenerateRequest(
        binding_id=buyer.binding.id,
        session_id=buyer.session.id,
        provider=buyer.services.named(provider),
        model=model,
        params_digest=store.put(json.dumps(params).encode()) if params else "",
        inputs={name: store.put(content) for name, content in (inputs or {}).items()},
        **{"prompt": PROMPT} | fields,
    )
    return buyer.services.submitter.Generate(request)


@pytest.mark.parametrize(("provider", "model", "params", "path", "body"), REQUESTS)
def test_each_provider_gets_the_request_of_its_sdk(services, guard, provider, model, params, path, body):
    inputs = {"photo": noise(16)} if "$input" in json.dumps(body) else {}
    checked = generate(guard, provider, model, params, inputs, check_only=True).request
    assert guard.submissions() == []

    response = generate(guard, provider, model, params, inputs)

    (bought,) = guard.settled()
    stored = json.loads(
        services.store.read(bought.request.stored_digest).replace(
            services.store.put(noise(16)).encode(), b"photo"
        )
    )
    assert (bought.id, bought.request) == (response.submission_id, checked)
    assert (stored["path"], stored["body"]) == (path, body)
    assert [bool(output.digest) for output in bought.outputs] == [True]
    assert [round(float(line["amount"]) * 1e6) for line in services.practice.bill()] == [bought.charge_micros]


@pytest.mark.parametrize(
    ("provider", "model", "inputs", "shown"),
    [
        ("fal", "fal-ai/flux/dev", {"photo": noise(8)}, 'params: {FIELD: {$input: "photo"}}'),
        ("replicate", "a/b", {"photo": noise(8)}, 'params: {FIELD: {$input: "photo"}}'),
        ("fal", "a/image-to-image", {"notes": b"words"}, "usually goes in `image_url`"),
        ("openai", "gpt", {"a": noise(8), "b": noise(9)}, '{FIELD_1: {$input: "a"}, FIELD_2: {$input: "b"}}'),
    ],
)
def test_an_input_with_no_place_is_never_dropped(services, guard, provider, model, inputs, shown):
    refused = generate(guard, provider, model, inputs=inputs).refused
    assert shown in refused.message
    assert ([each.id for each in guard.refusals()], services.practice.bill()) == ([refused.id], [])


def test_a_model_of_another_kind_than_the_output_is_not_bought(guard):
    assert "priced for image output" in generate(guard, kind="video").refused.message
    assert "does not say how to ask sora" in generate(guard, "openai", "sora", kind="video").refused.message


@pytest.mark.parametrize("fault", [{"action": "hold"}, {"action": "drop"}, {"action": "fail_task"}])
def test_calling_again_buys_nothing_again(services, guard, in_background, fault):
    services.practice.fault(**fault)
    calls = [in_background(generate, guard) for _ in range(3)]
    services.practice.wait_for("create")
    services.practice.release()
    ids = {call.result().submission_id for call in calls}
    (bought,) = guard.settled()
    assert ids | {generate(guard, prompt="reworded").submission_id} == {bought.id}
    assert len(services.practice.bill()) == 1


def test_what_was_never_sent_is_sent_by_the_next_call(services):
    guard = services.attach(upstream="http://127.0.0.1:9").guard()
    assert generate(guard).submission_id != generate(guard).submission_id
    assert [each.outcome for each in guard.settled()] == [purchase_pb2.OUTCOME_NOT_SENT] * 2


@pytest.mark.parametrize(
    "fault", [{"action": "delay", "seconds": 0}, {"action": "drop"}, {"action": "fail_task"}]
)
def test_a_trial_that_starts_again_has_its_first_outcome_as_its_own(services, fault):
    services.practice.fault(**fault)
    trial = services.attach().trial()
    first = generate(trial).submission_id
    trial.start_again()
    assert generate(trial).submission_id == first
    assert ([each.caller_start for each in trial.settled()], len(services.practice.bill())) == ([2], 1)


def test_a_trial_that_starts_again_while_its_request_is_out_has_that_purchase_as_its_own(
    services, in_background
):
    services.practice.fault(action="hold")
    trial = services.attach().trial()
    first = in_background(generate, trial)
    services.practice.wait_for("create")
    trial.start_again()
    second = in_background(generate, trial)
    # Two round trips, in which the second call reaches the submitter.
    assert all(generate(trial, check_only=True).request.model for _ in range(2))
    services.practice.release()
    assert first.result().submission_id == second.result().submission_id
    assert ([each.caller_start for each in trial.settled()], len(services.practice.bill())) == ([2], 1)
