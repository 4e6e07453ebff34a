"""What the proxy does for a trial: it waits out rate limits, and records and replays model calls."""

import json
from urllib.parse import urlsplit

import httpx
import pytest

from counterfoil.v1 import ledger_pb2, purchase_pb2, submitter_pb2
from tests.service.submitter.test_model_calls import ANSWER, CHAT, attach, calls_of, chat, every_dialect
from tests.support.provider_requests import ask_and_hold_on, buy_image, buy_video, eventually
from tests.support.purchasing import REAL_KEY


def outcomes(buyer):
    return [purchase_pb2.Outcome.Name(each.outcome).removeprefix("OUTCOME_") for each in buyer.settled()]


def test_a_rate_limited_purchase_is_waited_out_and_its_tries_stay_on_the_ledger(services):
    trial = services.attach().trial("0.04")
    services.practice.fault(action="refuse", status=429, times=2)
    assert buy_image(trial).status_code == 200
    assert outcomes(trial) == ["RATE_LIMITED", "RATE_LIMITED", "COMPLETED"]
    assert (len(services.practice.bill()), trial.refusals()) == (1, [])


def test_a_generate_agents_rate_limit_is_waited_out_too(services):
    trial = services.attach().trial()
    services.practice.fault(action="refuse", status=429, times=1)
    request = submitter_pb2.GenerateRequest(
        binding_id=trial.binding.id,
        session_id=trial.session.id,
        provider=services.named("openai"),
        model="gpt-image-1",
        prompt="a hill",
    )
    assert services.submitter.Generate(request).submission_id == trial.settled()[-1].id
    assert outcomes(trial) == ["RATE_LIMITED", "COMPLETED"]


def test_a_caller_that_gives_up_during_the_wait_and_asks_again_buys_once(services):
    trial = services.attach().trial()
    services.practice.fault(action="refuse", status=429, times=2)
    with ask_and_hold_on(trial):
        eventually(lambda: outcomes(trial))
    assert buy_video(trial).status_code == 200
    assert outcomes(trial) == ["RATE_LIMITED", "RATE_LIMITED", "COMPLETED"]
    assert len(services.practice.bill()) == 1


def test_the_wait_ends_with_the_session(services, in_background):
    trial = services.attach().trial()
    services.practice.fault(action="refuse", status=429)
    reply = in_background(buy_image, trial)
    services.practice.wait_for()
    services.ledger.CloseSession(ledger_pb2.CloseSessionRequest(session_id=trial.session.id))
    assert reply.result().json()["code"] == "counterfoil_session_ended"
    assert (services.practice.bill(), trial.refusals()) == ([], [])


def test_a_rate_limited_model_call_is_waited_out_but_an_empty_account_is_not(services):
    trial = attach(services).trial()
    services.practice.fault(on="model", action="refuse", status=429, times=1)
    assert chat(trial).status_code == 200
    services.practice.fault(on="model", action="refuse", status=429, code="insufficient_quota")
    assert chat(trial).json()["error"]["code"] == "insufficient_quota"
    assert [call.http_status for call in calls_of(trial)] == [429, 200, 429]


@every_dialect
@pytest.mark.parametrize("streamed", [False, True])
def test_a_trial_that_starts_again_gets_its_models_answer_for_nothing(services, ask, streamed):
    trial = attach(services).trial()
    assert "".join(ask(trial, streamed)) == ANSWER
    (first,) = calls_of(trial)
    assert b"Hello there." in services.store.read(first.request_digest)
    trial.start_again()
    assert "".join(ask(trial, streamed)) == ANSWER
    first.start = 2
    assert (calls_of(trial), len(services.practice.model_calls())) == ([first], 1)


def test_a_prompt_with_the_time_in_it_gets_the_next_answer_of_the_same_form(services):
    trial = attach(services).trial()
    plain = [chat(trial, user=f"9:0{minute}").content for minute in range(2)]
    streamed = chat(trial, user="9:02", stream=True).content
    trial.start_again()
    assert chat(trial, user="9:30", stream=True).content == streamed
    assert [chat(trial, user=f"9:3{minute}").content for minute in (1, 2)] == plain
    assert len(services.practice.model_calls()) == 3


@pytest.mark.parametrize(
    "fault", [{"action": "refuse", "status": 500}, {"action": "cut"}, {"action": "hold"}]
)
def test_a_call_that_failed_or_that_its_caller_left_is_no_answer(services, fault):
    trial = attach(services).trial()
    services.practice.fault(on="model", times=1, **fault)
    model_request = {"model": "gpt-4o-mini", "messages": [], "max_tokens": 50, "stream": True}
    with pytest.raises(httpx.HTTPError):
        trial.http.post(CHAT, json=model_request, timeout=httpx.Timeout(60, read=0.5)).raise_for_status()
    # A request through the same proxy, by which time it has seen the first connection close.
    trial.http.get("https://api.openai.com/v1/models")
    services.practice.release()
    eventually(lambda: calls_of(trial)[0].ended)
    trial.start_again()
    assert trial.http.post(CHAT, json=model_request).text.endswith("[DONE]\n\n")
    assert len(calls_of(trial)) == 2


def test_no_key_token_or_secret_is_recorded_even_in_pieces(services, serve):
    def echo(request):
        text = json.loads(request.body)["user"]
        pieces = [text[at : at + 5] for at in range(0, len(text), 5)]
        events = [json.dumps({"choices": [{"delta": {"content": piece}}]}) for piece in pieces]
        stream = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
        return 200, stream.encode(), {"Content-Type": "text/event-stream"}

    binding, secret = attach(services, upstream=serve(echo).url), "brand-7e41b09c"
    binding.request.secrets.append(secret)
    first = binding._stream
    trial = binding.attach().trial()
    first.cancel()
    token = urlsplit(trial.access.direct_url).path.rpartition("/")[2]
    chat(trial, user=f"I found {token}, {secret} and {REAL_KEY}.", stream=True)
    (call,) = calls_of(trial)
    events = services.store.read(call.reply.body_digest).decode().split("data: ")[1:-1]
    said = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
    asked = json.loads(services.store.read(call.request_digest))["user"]
    assert said == asked == f"I found {'*' * len(token)}, {'*' * len(secret)} and {'*' * len(REAL_KEY)}."


def test_a_guard_jobs_calls_are_not_recorded_and_its_rate_limits_are_its_own(services):
    job = attach(services).guard()
    services.practice.fault(on="model", action="refuse", status=429, times=1)
    assert [chat(job).status_code for _ in range(2)] == [429, 200]
    assert not any(call.request_digest or call.HasField("reply") for call in calls_of(job))
