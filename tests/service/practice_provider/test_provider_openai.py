import base64
import hashlib

import openai
import pytest

from tests.support.practice_media import centre, photo, picture


@pytest.fixture
def client(rerouted):
    with openai.OpenAI(api_key=rerouted.key, max_retries=0) as client:
        yield client


def test_identical_requests_give_distinct_images_and_a_bill_line_each(client, provider):
    order = {"model": "gpt-image-1", "prompt": "a lake", "n": 2, "size": "256x128"}
    replies = [client.images.edit(image=photo(), **order) for _ in range(2)]

    images = {base64.b64decode(image.b64_json) for reply in replies for image in reply.data}
    assert len(images) == 4
    assert {(picture(image).size, centre(picture(image))) for image in images} == {((256, 128), "red")}
    assert replies[0].usage.output_tokens == 2 * 1056
    first, _ = provider.bill()
    assert first.pop("accepted_at")
    assert first == {
        "provider": "openai",
        "model": "gpt-image-1",
        "kind": "image",
        "task_id": replies[0]._request_id,
        "amount": "0.08",
        "units": 2,
        "prompt": "a lake",
        "key_sha256": hashlib.sha256(provider.key.encode()).hexdigest(),
    }


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK has deprecated variations
def test_a_link_needs_its_signature_and_dies_when_links_expire(client, provider, web):
    url = (
        client.images.create_variation(image=photo("blue"), size="256x256", response_format="url").data[0].url
    )

    assert centre(picture(web.get(url).content)) == "blue"
    assert web.get(url.partition("?")[0]).status_code == 403
    provider.expire_links()
    assert web.get(url).status_code == 403


def test_free_routes_are_not_billed(client, provider, web):
    assert "gpt-image-1" in [model.id for model in client.models.list()]
    assert web.post("https://api.openai.com/v1/traces/ingest", json={"data": []}).status_code == 204
    assert provider.bill() == []


def test_a_wrong_key_or_a_bad_order_buys_nothing(client, provider):
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="other").images.generate(prompt="a lake")
    with pytest.raises(openai.BadRequestError, match="from 1 to 16"):
        client.images.generate(prompt="a lake", n=17)

    assert refusal.value.code == "invalid_api_key"
    assert provider.bill() == []


def test_chat_counts_tokens_and_streams_them_only_when_asked(client, provider):
    question = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
    whole = client.chat.completions.create(**question)
    chunks = list(
        client.chat.completions.create(**question, stream=True, stream_options={"include_usage": True})
    )
    bare = list(client.chat.completions.create(**question, stream=True))

    assert "".join(chunk.choices[0].delta.content or "" for chunk in bare) == whole.choices[0].message.content
    assert not any(chunk.usage for chunk in bare)
    for reply, call in zip((whole, chunks[-1]), provider.model_calls()[:2], strict=True):
        assert reply.model == call["resolved_model"] == "gpt-4o-2024-08-06"
        assert reply.usage.prompt_tokens == call["input_tokens"]
        assert reply.usage.completion_tokens == call["output_tokens"]
    assert provider.bill() == []


def test_responses_count_tokens_and_keep_to_their_limit(client, provider):
    short = client.responses.create(model="gpt-4o", input="Hello", max_output_tokens=2)
    with client.responses.stream(model="gpt-4o", input="Hello") as stream:
        streamed = stream.get_final_response()

    assert (short.output_text, short.status) == ("This is", "incomplete")
    assert streamed.output_text == "This is the practice model's whole answer."
    assert [(reply.usage.input_tokens, reply.usage.output_tokens) for reply in (short, streamed)] == [
        (call["input_tokens"], call["output_tokens"]) for call in provider.model_calls()
    ]


def test_a_router_names_the_model_and_upstream_that_answered(client):
    router = client.with_options(base_url="https://openrouter.ai/api/v1")
    reply = router.chat.completions.create(
        model="openrouter/auto", messages=[{"role": "user", "content": "Hi"}]
    )

    assert (reply.model, reply.provider) == ("openai/gpt-4o-mini-2024-07-18", "Azure")
