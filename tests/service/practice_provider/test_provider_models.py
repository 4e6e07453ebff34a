import anthropic
import pytest
from google import genai

ANSWER = "This is the practice model's whole answer."


def test_anthropic_counts_the_cache_apart_from_the_input(rerouted):
    question = {
        "model": "claude-practice",
        "max_tokens": 50,
        "messages": [{"role": "user", "content": "Hello"}],
    }
    with anthropic.Anthropic(api_key=rerouted.key, base_url="https://api.anthropic.com") as client:
        whole = client.messages.create(**question)
        with client.messages.stream(**question) as stream:
            streamed = stream.get_final_message()
        with pytest.raises(anthropic.AuthenticationError):
            client.with_options(api_key="other").messages.create(**question)

    for message, call in zip((whole, streamed), rerouted.model_calls(), strict=True):
        usage = message.usage
        cache = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        assert message.content[0].text == ANSWER
        assert cache > 0
        assert (usage.input_tokens + cache, usage.output_tokens) == (
            call["input_tokens"],
            call["output_tokens"],
        )


def test_gemini_counts_thoughts_apart_from_the_answer(rerouted):
    with genai.Client(api_key=rerouted.key) as client:
        whole = client.models.generate_content(model="gemini-flash-latest", contents="Hello")
        chunks = list(client.models.generate_content_stream(model="gemini-flash-latest", contents="Hello"))

    assert whole.text == "".join(chunk.text for chunk in chunks) == ANSWER
    for reply, call in zip((whole, chunks[-1]), rerouted.model_calls(), strict=True):
        usage = reply.usage_metadata
        assert reply.model_version == "gemini-2.5-flash"
        assert usage.prompt_token_count == call["input_tokens"]
        assert usage.candidates_token_count + usage.thoughts_token_count == call["output_tokens"]
