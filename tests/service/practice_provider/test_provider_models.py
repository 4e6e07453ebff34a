import json

import anthropic
import httpx
import pytest
from google import genai
from google.genai import interactions, types
from pydantic import TypeAdapter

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


GEMINI, CLAUDE = "generativelanguage.googleapis.com/v1", "api.anthropic.com/v1"
CONTENTS = {"contents": [{"parts": [{"text": "Hello"}]}], "tools": [{"googleSearch": {}}]}
INPUT = {"model": "gemini-4-hydrogen", "input": "Hello", "tools": [{"type": "google_search"}]}
MESSAGE = {"model": "claude", "max_tokens": 50, "tools": [{"type": "web_search_20260318"}]}
FORMS = [
    (f"{GEMINI}/models/gemini-4-hydrogen:generateContent", CONTENTS, types.GenerateContentResponse),
    (f"{GEMINI}/models/gemini-nano-banana-3:generateContent", CONTENTS, types.GenerateContentResponse),
    (
        f"{GEMINI}/models/gemini-embedding-2:batchEmbedContents",
        {"requests": [{}]},
        types.EmbedContentResponse,
    ),
    (f"{GEMINI}/interactions", INPUT, interactions.Interaction),
    (f"{GEMINI}/interactions", INPUT | {"background": True}, interactions.Interaction),
    (f"{GEMINI}/interactions", INPUT | {"model": "gemini-3.8-flash-tts"}, interactions.Interaction),
    (f"{GEMINI}/interactions", INPUT | {"stream": True}, interactions.InteractionSSEEvent),
    (f"{CLAUDE}/messages", MESSAGE, anthropic.types.Message),
    (f"{CLAUDE}/messages", MESSAGE | {"stream": True}, anthropic.types.RawMessageStreamEvent),
    (f"{CLAUDE}/messages/count_tokens", MESSAGE, anthropic.types.MessageTokensCount),
    (f"{CLAUDE}/models/claude", None, anthropic.types.ModelInfo),
]


def test_its_replies_are_of_the_sdks_own_types(rerouted):
    headers = {"x-api-key": rerouted.key, "x-goog-api-key": rerouted.key, "anthropic-version": "2023-06-01"}
    with httpx.Client(headers=headers) as http:
        for url, body, form in FORMS:
            reply = http.request("POST" if body else "GET", f"https://{url}", json=body).raise_for_status()
            events = [line[6:] for line in reply.text.splitlines() if line.startswith("data: {")]
            for document in events or [reply.text]:
                parsed = TypeAdapter(form).validate_json(document)
                # Google's unions take what fits no member as an unknown one.
                assert "is_unknown=True" not in repr(parsed), (url, json.loads(document))
