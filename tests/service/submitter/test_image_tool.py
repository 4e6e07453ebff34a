"""A response with OpenAI's image tool is one purchase, with its language model's tokens in it."""

import base64
import hashlib
import json
from decimal import Decimal
from math import ceil

import openai
import pytest
from openai.types.responses import Response

from counterfoil.v1 import ledger_pb2, purchase_pb2
from tests.service.submitter.test_model_calls import calls_of, openai_sdk
from tests.support.provider_requests import reason

RESPONSES, TOOL = "https://api.openai.com/v1/responses", {"type": "image_generation"}
REQUEST = {"model": "gpt-6.2-sol", "input": "Draw a hill.", "tools": [TOOL]}
OPENAI = {"openai": {"profile": "openai"}}
TEXT_USAGE = {"input_tokens": 100, "output_tokens": 10}


def image_usage(tokens):
    details = {"text_tokens": 0, "image_tokens": 0}
    return {"image_gen": {"output_tokens": tokens, "input_tokens_details": details}}


def test_the_image_is_stored_and_both_models_are_charged_at_list_prices(services):
    services.practice.rate(kind="model", input_price=2, cached_price="0.1", price=10)
    buyer = services.attach(OPENAI).guard(budget="5")
    with openai_sdk(buyer) as client:
        first = Response.model_validate(client.responses.create(**REQUEST).to_dict())
        # What the provider keeps of it is known, so this is not held at the context window.
        client.responses.create(**REQUEST, previous_response_id=first.id)

    bought, drawn = (
        min(buyer.settled(), key=lambda each: each.request.hold_micros),
        first.tool_usage.image_gen,
    )
    text = ceil(Decimal(services.practice.model_calls()[0]["amount"]) * 10**6)
    assert bought.charge_micros == text + 5 * drawn.input_tokens + 30 * drawn.output_tokens
    image = hashlib.sha256(base64.b64decode(first.output[0].result)).hexdigest()
    assert [each.digest for each in bought.outputs] == [f"sha256:{image}"]
    assert (bought.request.model, calls_of(buyer)) == ("gpt-image-2.6-sunburst", [])


def test_the_sdks_retry_buys_nothing_after_the_provider_dropped_it(services):
    buyer = services.attach(OPENAI).guard()
    services.practice.fault(on="model", action="drop")
    with openai_sdk(buyer) as client, pytest.raises(openai.PermissionDeniedError, match="Outcome unknown"):
        client.responses.create(**REQUEST)
    assert len(services.practice.bill()) == 1
    assert [each.state for each in buyer.submissions()] == [purchase_pb2.SUBMISSION_STATE_UNKNOWN]


@pytest.mark.parametrize(
    ("images", "usage", "charge"),
    [
        (0, {"usage": TEXT_USAGE, "tool_usage": image_usage(0)}, 300),
        (1, {"usage": TEXT_USAGE, "tool_usage": image_usage(0)}, None),
        (1, {"usage": TEXT_USAGE}, None),
        (1, {"tool_usage": image_usage(100)}, None),
    ],
)
def test_it_is_sent_with_the_limits_of_its_hold_and_charged_only_if_all_is_counted(
    services, serve, images, usage, charge
):
    output = [{"type": "image_generation_call", "result": "QUJD"}] * images
    server = serve(lambda _: (200, {"status": "completed", "output": output} | usage))
    buyer = services.attach(OPENAI, upstream=server.url).guard()
    buyer.http.post(RESPONSES, json=REQUEST)

    [bought], sent = buyer.settled(), json.loads(server.seen[0].body)
    assert sent == REQUEST | {"max_tool_calls": 1, "max_output_tokens": 32_768}
    assert (bought.charge_micros if bought.HasField("charge_micros") else None) == charge
    image, answer = 17_800 * 30 + 128_000 * (5 + 8), 32_768 * 20
    assert image + answer < bought.request.hold_micros < image + 2 * answer


def test_what_cannot_be_bounded_or_counted_is_not_sent(services):
    binding = services.attach(OPENAI)
    buyer = binding.guard()
    for change, why in [
        ({"stream": True}, "unknown_route"),
        ({"background": True}, "unmetered"),
        ({"tools": [TOOL, {"type": "code_interpreter"}]}, "unmetered"),
        ({"tools": [TOOL, TOOL | {"model": "dearer"}]}, "unreadable_request"),
        ({"tools": [TOOL | {"model": "unheard-of"}]}, "no_price"),
        ({"model": "unheard-of"}, "no_price"),
        ({"max_tool_calls": 0}, "unreadable_request"),
    ]:
        assert reason(buyer.http.post(RESPONSES, json=REQUEST | change)) == why, change
    agent = binding.trial(token_budget=ledger_pb2.TokenBudget(id="b", limit=10**6))
    assert "token budget" in agent.http.post(RESPONSES, json=REQUEST).text
    assert services.practice.requests() == []
