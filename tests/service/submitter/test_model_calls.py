"""Model calls through the real proxy and ledger, from the official SDKs."""

import base64
import gzip
import json
import signal
from contextlib import closing
from decimal import Decimal
from functools import partial
from math import ceil

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai
from google.genai._interactions_errors import APIError as InteractionsError

from counterfoil.providers.setup import Setup
from counterfoil.v1 import ledger_pb2, purchase_pb2
from scripts.local_servers import free_port
from tests.support.provider_requests import buy_image, eventually, reason
from tests.support.purchasing import REAL_KEY, PurchaseServices

ANSWER = "This is the practice model's whole answer."
HELLO = [{"role": "user", "content": "Hello there. " * 20}]
CHAT = "https://api.openai.com/v1/chat/completions"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash"
PRICE = {
    "model": "*",
    "kind": "model",
    "per_million_input_tokens": 2,
    "per_million_output_tokens": 10,
    "per_million_cache_read_tokens": 1,
    "per_million_cache_write_tokens": 3,
}
PROFILES = ("openai", "anthropic", "gemini", "openrouter")
COUNTS = {"prompt_tokens": 7, "completion_tokens": 3}


def attach(services, prices=(PRICE,), **options):
    return services.attach({name: {"profile": name, "prices": list(prices)} for name in PROFILES}, **options)


@pytest.fixture
def buyer(services):
    return attach(services).guard()


def calls_of(buyer):
    request = ledger_pb2.ListModelCallsRequest(filter=ledger_pb2.Filter(session_id=buyer.session.id))
    return list(buyer.services.ledger.ListModelCalls(request).model_calls)


def chat(buyer, url=CHAT, **fields):
    return buyer.http.post(url, json={"model": "gpt-4o-mini", "messages": HELLO, "max_tokens": 50} | fields)


def sdk(client_class, buyer, variable, **options):
    http = httpx2.Client(proxy=buyer.access.proxy_url, verify=buyer.trust, trust_env=False)
    return client_class(api_key=buyer.access.variables[variable], http_client=http, **options)


def openai_sdk(buyer, variable="OPENAI_API_KEY", base_url="https://api.openai.com/v1"):
    return sdk(openai.OpenAI, buyer, variable, base_url=base_url)


def ask_chat(buyer, streamed, model="gpt-4o-mini", **options):
    with openai_sdk(buyer) as client:
        reply = client.chat.completions.create(model=model, messages=HELLO, stream=streamed, **options)
        if streamed:
            # Like most programs, this would fail on a chunk with no choices.
            yield from (chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            yield reply.choices[0].message.content


def ask_responses(buyer, streamed, **options):
    with openai_sdk(buyer) as client:
        reply = client.responses.create(model="gpt-4o-mini", input=HELLO, stream=streamed, **options)
        yield from (getattr(event, "delta", "") for event in reply) if streamed else [reply.output_text]


def ask_anthropic(buyer, streamed, **options):
    with sdk(anthropic.Anthropic, buyer, "ANTHROPIC_API_KEY", base_url="https://api.anthropic.com") as client:
        reply = client.messages.create(
            model="claude-haiku-4-5", messages=HELLO, max_tokens=50, stream=streamed, **options
        )
        if streamed:
            yield from (event.delta.text if event.type == "content_block_delta" else "" for event in reply)
        else:
            yield reply.content[0].text


def gemini_sdk(buyer):
    http = {"httpx_client": buyer.http, "async_client_args": {"verify": buyer.trust}}
    return genai.Client(api_key=buyer.access.variables["GEMINI_API_KEY"], http_options=http)


def ask_interactions(buyer, streamed, **options):
    client = gemini_sdk(buyer)
    reply = client.interactions.create(
        model="gemini-4-hydrogen", input="Hello there.", stream=streamed, **options
    )
    if streamed:
        yield from (event.delta.text if event.event_type == "step.delta" else "" for event in reply)
    else:
        yield reply.output_text


def ask_gemini(buyer, streamed, model="gemini-2.5-flash", **config):
    client = gemini_sdk(buyer)
    question = {"model": model, "contents": HELLO[0]["content"], "config": config}
    models = client.models
    replies = (
        models.generate_content_stream(**question) if streamed else [models.generate_content(**question)]
    )
    yield from (reply.text for reply in replies)


every_dialect = pytest.mark.parametrize(
    "ask", [ask_chat, ask_responses, ask_anthropic, ask_gemini, ask_interactions]
)
SDK_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError, InteractionsError)


@every_dialect
@pytest.mark.parametrize("streamed", [False, True])
def test_the_ledger_has_the_providers_own_count_and_its_price(services, buyer, ask, streamed):
    assert "".join(ask(buyer, streamed)) == ANSWER

    assert buyer.binding.drain() == []
    [call], [counted] = calls_of(buyer), services.practice.model_calls()
    usage, cached = call.usage, counted["cached_tokens"]
    written = cached // 2 if ask is ask_anthropic else 0
    assert (usage.input_tokens, usage.output_tokens) == (counted["input_tokens"], counted["output_tokens"])
    assert (usage.cache_read_tokens, usage.cache_write_tokens) == (cached, written)
    assert usage.reasoning_tokens == counted["reasoning_tokens"]
    uncached = counted["input_tokens"] - cached - written
    assert call.charge_micros == 2 * uncached + cached + 3 * written + 10 * counted["output_tokens"]
    assert (call.held_tokens, call.held_micros, call.http_status) == (0, 0, 200)
    assert (call.resolved_model, call.resolved_upstream) == (counted["resolved_model"], services.practice.url)


@every_dialect
def test_a_stream_begins_while_the_provider_holds_the_rest_and_is_metered_after_its_caller_left(
    services, buyer, ask
):
    services.practice.fault(on="model", action="hold")
    with closing(ask(buyer, True)) as pieces:
        next(pieces)
    [open_call] = calls_of(buyer)
    assert (open_call.ended, open_call.held_micros > 0) == (False, True)
    assert buyer.binding.drain(0.01) == [open_call.id]

    services.practice.release()
    assert buyer.binding.drain() == []
    [call], [counted] = calls_of(buyer), services.practice.model_calls()
    assert (call.usage.output_tokens, call.held_micros) == (counted["output_tokens"], 0)


@every_dialect
def test_a_cut_stream_is_cut_for_the_caller_and_keeps_its_hold(services, buyer, ask):
    services.practice.fault(on="model", action="cut")
    with pytest.raises(
        (httpx.TransportError, httpx2.TransportError, openai.APIError, anthropic.APIError, InteractionsError)
    ):
        list(ask(buyer, True))
    [call] = calls_of(buyer)
    assert (call.ended, call.HasField("charge_micros"), call.usage.HasField("output_tokens")) == (
        True,
        False,
        False,
    )
    assert min(call.held_micros, call.held_tokens) > 0
    assert "usage is unknown" in call.detail


@every_dialect
def test_a_call_over_the_cap_is_not_sent_and_the_sdk_shows_why(services, ask):
    buyer = attach(services).guard(budget="0.0005")
    with pytest.raises(SDK_ERRORS, match=r"Refused.*USD"):
        list(ask(buyer, False))
    assert [each.reason for each in buyer.refusals()] == [purchase_pb2.REFUSAL_REASON_OVER_TOTAL_CAP]
    assert services.practice.requests() == []


@pytest.mark.parametrize(
    ("ask", "options", "named"),
    [
        (ask_chat, {"web_search_options": {}}, "web search"),
        (ask_chat, {"model": "gpt-4o-search-preview"}, "can search"),
        (ask_responses, {"tools": [{"type": "file_search"}]}, "file_search"),
        (ask_responses, {"background": True}, "background mode"),
        (ask_anthropic, {"tools": [{"type": "code_execution_20250825", "name": "code"}]}, "code_execution"),
        (ask_gemini, {"tools": [{"google_search": {}}]}, "google_search.*tool_uses"),
        (ask_gemini, {"tools": [{"url_context": {}}]}, "urlContext"),
        (ask_gemini, {"response_modalities": ["TEXT", "VIDEO"]}, "video output"),
        (ask_interactions, {"tools": [{"type": "code_execution"}]}, "code_execution"),
        (ask_interactions, {"environment": "remote"}, "remote environment"),
    ],
)
def test_a_paid_tool_is_refused_by_name(services, buyer, ask, options, named):
    with pytest.raises(SDK_ERRORS, match=named):
        list(ask(buyer, False, **options))
    assert [each.reason for each in buyer.refusals()] == [purchase_pb2.REFUSAL_REASON_UNMETERED]
    assert services.practice.requests() == []


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("ask", "tool", "searches"),
    [
        (ask_responses, {"type": "web_search"}, 3),
        (ask_anthropic, {"type": "web_search_20260318", "name": "web_search"}, 3),
        (ask_anthropic, {"type": "web_search_20260318", "name": "web_search", "max_uses": 1}, 1),
        (partial(ask_gemini, model="gemini-4-hydrogen"), {"google_search": {}}, 4),
        (ask_interactions, {"type": "google_search"}, 4),
    ],
)
def test_the_providers_searches_are_limited_and_charged(services, ask, tool, searches, streamed):
    price = PRICE | {"per_million_cache_write_tokens": 2, "per_thousand_searches": 10}
    providers = {name: {"profile": name, "prices": [price]} for name in PROFILES}
    providers["gemini"]["assumed_tokens"] = {"tool_uses": 5}
    services.practice.rate(kind="model", input_price=2, cached_price=1, price=10)
    buyer = services.attach(providers).guard()
    assert "".join(ask(buyer, streamed, tools=[tool])) == ANSWER

    assert buyer.binding.drain() == []
    [call], [counted] = calls_of(buyer), services.practice.model_calls()
    assert (counted["searches"], call.charge_micros) == (searches, Decimal(counted["amount"]) * 10**6)
    assert "overran its hold by USD" not in call.detail


def test_a_search_whose_hold_does_not_fit_says_how_to_hold_less_and_a_router_may_not_search(services):
    buyer, tools = (
        attach(services, []).guard(budget="0.05"),
        [{"type": "web_search_20260318", "name": "web_search"}],
    )
    with pytest.raises(SDK_ERRORS, match="tool_result"):
        list(ask_anthropic(buyer, False, tools=tools))
    assert reason(chat(buyer, "https://openrouter.ai/api/v1/messages", tools=tools)) == "unmetered"
    assert services.practice.requests() == []


def test_a_call_that_fails_before_any_output_keeps_no_hold_for_its_tools(services):
    buyer = attach(services, []).guard()
    services.practice.fault(on="model", action="refuse", status=500)
    chat(buyer, "https://api.openai.com/v1/responses", model="gpt-6.2-sol", tools=[{"type": "web_search"}])
    assert 0 < calls_of(buyer)[0].held_micros < 20_000


@pytest.mark.parametrize("cancels", [False, True])
def test_an_interaction_in_the_background_is_held_until_it_ends(services, serve, cancels):
    state = {"id": "v1_a", "status": "in_progress"}
    usage = {"total_input_tokens": 7, "total_output_tokens": 2, "total_thought_tokens": 1}

    def answer(request):
        if request.path.endswith("/cancel"):
            state.update(status="cancelled", usage=usage)
        return 200, json.dumps(state).encode(), {"Content-Type": "application/json"}

    buyer = attach(services, upstream=serve(answer).url).guard()
    client = gemini_sdk(buyer)
    begun = client.interactions.create(model="gemini-4-hydrogen", input="Hello.", background=True)
    assert client.interactions.get(id=begun.id).status == "in_progress"
    [running] = calls_of(buyer)
    assert (running.ended, running.held_micros > 0) == (False, True)
    if cancels:
        client.interactions.cancel(id=begun.id)
    else:
        state.update(usage=usage, status="completed")
    assert buyer.binding.drain() == []
    assert [(call.charge_micros, call.held_micros) for call in calls_of(buyer)] == [(44, 0)]


def test_batches_and_unreadable_requests_are_not_sent(services, buyer):
    assert reason(chat(buyer, "https://api.openai.com/v1/batches")) == "unmetered"
    assert reason(chat(buyer, max_tokens=10**9, n=100)) == "unbounded"
    twice = b'{"model": "a", "max_tokens": 900000, "max_tokens": 1}'
    for body in (b"", b"[]", b"{}", b'{"model": 5}', b'{"model": "a", "n": "9"}', twice):
        assert reason(buyer.http.post(CHAT, content=body)) == "unreadable_request"
    assert services.practice.requests() == []


def test_function_tools_and_free_routes_pass(services, buyer):
    assert "".join(ask_chat(buyer, False, tools=[{"type": "function", "function": {"name": "f"}}])) == ANSWER
    assert buyer.http.get("https://api.openai.com/v1/models").status_code == 200
    assert chat(buyer, "https://api.anthropic.com/v1/messages/count_tokens").json()["input_tokens"]
    assert chat(buyer, f"{GEMINI}:countTokens").json()["totalTokens"]
    assert len(calls_of(buyer)) == 1


def test_a_usage_chunk_reaches_the_caller_who_asked_for_it_alone(buyer):
    assert '"usage"' not in chat(buyer, stream=True, stream_options={"include_usage": False}).text
    assert '"usage"' in chat(buyer, stream=True, stream_options={"include_usage": True}).text
    assert [call.usage.output_tokens for call in calls_of(buyer)] == [12, 12]


def test_large_prompts_fit_a_small_budget_many_times_until_the_tokens_run_out(services):
    agent = attach(services, []).agent(budget="1", token_budget=ledger_pb2.TokenBudget(id="b", limit=300_000))
    prompt = [{"role": "user", "content": "word " * 20_000}]
    replies = [chat(agent, messages=prompt, stream=True) for _ in range(9)]
    assert [reply.status_code for reply in replies] == [200] * 8 + [403]
    assert reason(replies[-1]) == "over_token_budget"
    assert len(services.practice.requests()) == 8


@pytest.mark.parametrize(
    "limit",
    [{"budget": "0.35"}, {"token_budget": ledger_pb2.TokenBudget(id="b", limit=35_000)}],
    ids=["money", "tokens"],
)
def test_concurrent_calls_cannot_overshoot_together(services, in_background, limit):
    agent = attach(services).agent(**limit)
    services.practice.fault(on="model", action="hold")
    services.practice.fault(on="model", action="long_answer", tokens=10_000)
    replies = [in_background(chat, agent, max_tokens=10_000) for _ in range(8)]
    services.practice.wait_for("model", 3)
    services.practice.release()
    assert sorted(each.result().status_code for each in replies) == [200] * 3 + [403] * 5
    assert len(services.practice.model_calls()) == 3


@pytest.mark.parametrize(("status", "is_free"), [(400, True), (401, True), (429, True), (500, False)])
def test_an_error_passes_unchanged_and_freezes_nothing(services, buyer, status, is_free):
    services.practice.fault(on="model", action="refuse", status=status, retry_after=7, times=2)
    headers = {"authorization": f"Bearer {REAL_KEY}"}
    direct = httpx.post(
        f"{services.practice.url}/v1/chat/completions", json={}, headers=headers, trust_env=False
    )
    reply = chat(buyer)
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (status, direct.content, "7")
    assert chat(buyer).status_code == 200
    failed = calls_of(buyer)[0]
    assert (failed.http_status, failed.charge_micros, failed.HasField("charge_micros")) == (
        status,
        0,
        is_free,
    )
    assert (failed.held_micros == 0, failed.held_tokens) == (is_free, 0)


def test_a_dropped_call_keeps_its_hold_and_its_retry_is_a_new_call(services, buyer):
    services.practice.fault(on="model", action="drop", times=1)
    assert [chat(buyer).status_code for _ in range(2)] == [502, 200]
    assert [call.held_micros > 0 for call in calls_of(buyer)] == [True, False]


def test_a_call_that_could_not_connect_is_free(services):
    buyer = attach(services, upstream=f"http://127.0.0.1:{free_port()}").guard()
    assert chat(buyer).status_code == 502
    [call] = calls_of(buyer)
    assert (call.HasField("charge_micros"), call.charge_micros, call.held_micros, call.held_tokens) == (
        True,
        0,
        0,
        0,
    )


def test_a_model_has_its_default_price_or_is_refused(services):
    buyer = attach(services, []).guard(budget="1")
    list(ask_chat(buyer, False))
    [call], [counted] = calls_of(buyer), services.practice.model_calls()
    inputs = Decimal("0.15") * counted["input_tokens"] - Decimal("0.075") * counted["cached_tokens"]
    assert call.charge_micros == ceil(inputs + Decimal("0.6") * counted["output_tokens"])
    assert (call.detail, call.HasField("imposed_output_limit")) == ("", False)
    refused = chat(buyer, model="unheard-of")
    assert (reason(refused), "kind: model" in refused.text) == ("no_price", True)


def test_an_estimate_can_be_configured_and_its_overrun_is_reported(services):
    entry = {"profile": "openai", "prices": [PRICE], "assumed_tokens": {"media": 10}}
    buyer = services.attach({"openai": entry}).guard()
    image = {"url": f"data:image/png;base64,{base64.b64encode(bytes(300_000)).decode()}"}
    chat(
        buyer,
        messages=[{"role": "user", "content": [{"type": "image_url", "image_url": image}]}],
        stream=True,
    )
    [call], [counted] = calls_of(buyer), services.practice.model_calls()
    assert call.usage.input_tokens == counted["input_tokens"] > 100_000
    assert "was an estimate" in call.detail
    assert "overran its hold by 99," in call.detail


def test_a_router_names_who_answered_and_its_cost_is_the_charge(buyer):
    with openai_sdk(buyer, "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1") as client:
        client.chat.completions.create(model="openrouter/auto", messages=HELLO)
    [call] = calls_of(buyer)
    assert (call.model, call.resolved_model) == ("openrouter/auto", "openai/gpt-4o-mini-2024-07-18")
    assert (call.resolved_upstream, call.charge_micros) == ("Azure", 123)


def test_geminis_key_may_be_in_the_query_and_no_key_goes_on_in_a_url(services, serve):
    server = serve(lambda request: (400, {"error": request.headers["x-goog-api-key"]}))
    buyer = attach(services, upstream=server.url).guard()
    url = f"{GEMINI}:streamGenerateContent?alt=sse&key="
    assert chat(buyer, url + buyer.access.variables["GEMINI_API_KEY"]).json() == {"error": "[key removed]"}
    assert reason(chat(buyer, url + REAL_KEY)) == "foreign_key"
    [request] = server.seen
    assert (request.path.partition("?")[2], request.headers["x-goog-api-key"]) == ("alt=sse", REAL_KEY)
    kept = [path for path in services.folder.rglob("*") if path.is_file()]
    assert [path for path in kept if REAL_KEY.encode() in path.read_bytes()] == []


def endpoint_of(buyer, provider):
    setup = Setup.from_bytes(buyer.services.store.read(buyer.binding.request.setup_digest))
    return setup.chat_endpoint(buyer.services.named(provider))


def test_a_bridge_to_chat_gets_the_key_as_a_bearer_token(services, serve):
    server = serve(lambda _: (200, {"usage": COUNTS}))
    buyer = attach(services, upstream=server.url).guard()
    endpoint = endpoint_of(buyer, "gemini")
    with openai_sdk(buyer, endpoint.key_variable, endpoint.base_url) as client:
        client.chat.completions.create(model="gemini-2.5-flash", messages=HELLO)
    assert server.seen[0].headers.get_all("authorization") == [f"Bearer {REAL_KEY}"]
    assert calls_of(buyer)[0].charge_micros == 44


def test_compatible_endpoints_coexist_and_each_gets_its_own_key_or_none(services, serve):
    servers = [serve(lambda _: (200, {"usage": COUNTS})) for _ in range(2)]
    free = PRICE | {name: 0 for name in PRICE if name.startswith("per_")}
    compatible = {"profile": "openai-compatible"}
    providers = {
        "keyed": compatible | {"base_url": f"{servers[0].url}/api/v4", "key_env": "K", "prices": [PRICE]},
        "local": compatible | {"base_url": f"{servers[1].url}/v1", "prices": [free]},
    }
    buyer = services.attach(providers, upstream="").guard()
    for name, entry in providers.items():
        endpoint = endpoint_of(buyer, name)
        for url in (entry["base_url"], endpoint.base_url, f"{buyer.access.direct_url}/{endpoint.place}"):
            with openai_sdk(buyer, endpoint.key_variable, url) as client:
                client.chat.completions.create(model="llama", messages=HELLO)
    assert [{(each.path, each.headers["authorization"]) for each in server.seen} for server in servers] == [
        {("/api/v4/chat/completions", f"Bearer {REAL_KEY}")},
        {("/v1/chat/completions", None)},
    ]
    assert [(call.charge_micros, call.held_tokens) for call in calls_of(buyer)] == [(44, 0)] * 3 + [
        (0, 0)
    ] * 3
    assert "OPENAI_BASE_URL" not in buyer.access.variables


@pytest.mark.parametrize(
    ("field", "path"), [("upstream", ""), ("upstream", "/v1"), ("base_url", "https://api.together.xyz/v1")]
)
def test_the_only_openai_style_provider_is_the_sdks_default(services, field, path):
    upstream = services.practice.url + (path if field == "upstream" else "")
    entry = {"profile": "openai-compatible", "key_env": "K", "prices": [PRICE]}
    entry[field] = upstream if field == "upstream" else path
    buyer = services.attach({"mine": entry, "anthropic": {"profile": "anthropic"}}, upstream=upstream).guard()
    with openai_sdk(buyer, base_url=buyer.access.variables["OPENAI_BASE_URL"]) as client:
        client.chat.completions.create(model="llama", messages=HELLO)
    assert chat(buyer, f"{entry[field].removesuffix('/v1')}/v1/chat/completions").status_code == 200
    assert [call.usage.output_tokens for call in calls_of(buyer)] == [12, 12]


def test_a_compressed_stream_with_crlf_is_metered(services, serve):
    text = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    events = [json.dumps(text), json.dumps({"choices": [], "usage": COUNTS}), "[DONE]"]
    body = gzip.compress("".join(f"data: {each}\r\n\r\n" for each in events).encode())
    server = serve(lambda _: (200, body, {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}))
    buyer = attach(services, upstream=server.url).guard()
    assert list(ask_chat(buyer, True)) == ["Hi"]
    assert calls_of(buyer)[0].charge_micros == 44


def test_embeddings_are_metered_and_a_reply_without_usage_keeps_its_hold(services, serve):
    replies = iter([{"data": [], "usage": {"prompt_tokens": 8, "total_tokens": 8}}, {"data": []}])
    buyer = attach(services, upstream=serve(lambda _: (200, next(replies))).url).guard()
    for _ in range(2):
        buyer.http.post("https://api.openai.com/v1/embeddings", json={"model": "e", "input": "Hi"})
    metered, unknown = calls_of(buyer)
    assert (metered.charge_micros, metered.held_tokens) == (16, 0)
    assert (unknown.HasField("charge_micros"), unknown.usage.ListFields()) == (False, [])
    assert min(unknown.held_micros, unknown.held_tokens) > 0


@pytest.fixture(scope="module")
def fragile(tmp_path_factory, running_services):
    """For the tests that stop its processes."""
    with PurchaseServices(tmp_path_factory.mktemp("fragile"), practice=running_services.practice) as services:
        yield services
        assert "Traceback" not in services.submitter_process.log.read_text()


def test_a_receipt_outlives_a_ledger_outage_and_the_submitter(services, fragile, in_background):
    buyer = attach(fragile).guard()
    services.practice.fault(on="model", action="hold")
    reply = in_background(chat, buyer)
    services.practice.wait_for("model")
    fragile.ledger_process.kill()
    services.practice.release()
    assert reply.result().status_code == 200
    fragile.submitter_process.kill()
    fragile.ledger_process.start()
    assert not calls_of(buyer)[0].ended
    fragile.restart_submitter()
    assert eventually(lambda: calls_of(buyer)[0].usage.output_tokens) == 12


def test_sigterm_waits_for_the_usage_of_a_stream_whose_caller_left(services, fragile):
    buyer = attach(fragile).guard()
    services.practice.fault(on="model", action="hold")
    with closing(ask_chat(buyer, True)) as pieces:
        next(pieces)
    fragile.submitter_process.process.terminate()
    eventually(lambda: "shutting down" in buy_image(buyer).text)
    services.practice.release()
    assert fragile.submitter_process.process.wait() == 0
    assert calls_of(buyer)[0].usage.output_tokens == 12
    fragile.restart_submitter()


def test_a_coding_agents_side_requests_are_answered_at_once_and_are_no_refusals(services, buyer):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert buyer.http.get("https://api.openai.com/v1/responses", headers=upgrade).status_code == 426
    assert buyer.http.get("https://api.anthropic.com/api/claude_code/settings").status_code == 404
    assert buyer.http.post("https://api.anthropic.com/api/claude_code/metrics").status_code == 404
    assert (buyer.refusals(), services.practice.requests()) == ([], [])
    assert reason(buyer.http.get("https://api.openai.com/v1/realtime", headers=upgrade)) == "unknown_route"


def test_a_call_whose_caller_left_during_its_claim_is_free_even_if_the_submitter_dies(services, fragile):
    buyer = attach(fragile).guard()
    assert chat(buyer).status_code == 200
    spool = fragile.submitter_process.settings.state / "spool"
    fragile.ledger_process.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(httpx.TimeoutException):
            buyer.http.post(
                CHAT, json={"model": "gpt-4o-mini", "messages": HELLO, "max_tokens": 50}, timeout=3
            )
        eventually(lambda: any(b"model_claim" in each.read_bytes() for each in spool.glob("*/*.jsonl")))
        fragile.submitter_process.kill()
    finally:
        fragile.ledger_process.process.send_signal(signal.SIGCONT)
    fragile.restart_submitter()

    (withdrawn,) = eventually(lambda: [call for call in calls_of(buyer)[1:] if call.ended])
    assert (withdrawn.held_micros, withdrawn.charge_micros) == (0, 0)
    assert len(services.practice.model_calls()) == 1
