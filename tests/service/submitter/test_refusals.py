"""What is stopped before the network, and who may use the proxy at all."""

import json
import socket

import httpx
import pytest

from counterfoil.v1 import purchase_pb2
from counterfoil.v1.ledger_pb2 import CloseSessionRequest
from counterfoil.v1.names import word_of
from counterfoil.v1.submitter_pb2 import GetAccessRequest
from tests.support.practice_media import data_uri, photo
from tests.support.provider_requests import (
    IMAGES,
    QUEUE,
    VIDEO_MODEL,
    buy_image,
    buy_video,
    eventually,
    reason,
)
from tests.support.purchasing import PRICES


def assert_refused(buyer, response, why, words=""):
    assert reason(response) == why
    (recorded,) = buyer.refusals()
    assert word_of(purchase_pb2.RefusalReason, recorded.reason) == why
    assert recorded.message == response.json()["message"] == buyer.binding.notice()
    assert words in recorded.message
    assert buyer.services.practice.requests() == []


def test_an_agent_with_no_permit_buys_nothing(agent):
    assert_refused(agent, buy_image(agent), "no_permit")


@pytest.mark.parametrize("image", ["https://elsewhere.example/a.png", data_uri(photo())], ids=["url", "data"])
def test_an_input_that_was_not_approved_is_refused(agent, image):
    agent.permit("fal", "video")
    assert_refused(agent, buy_video(agent, image_url=image), "unapproved_input")


def test_a_url_in_a_prompt_is_not_an_input(agent):
    agent.permit("openai", "image")
    assert buy_image(agent, prompt="https://example.com/a.png").status_code == 200


def test_a_model_with_no_price_is_refused(services):
    guard = services.attach(
        {"openai": {"profile": "openai", "prices": [PRICES[0] | {"model": "dall-e-*"}]}}
    ).guard()
    assert_refused(guard, buy_image(guard, model="unlisted"), "no_price", "unlisted")


@pytest.mark.parametrize(
    "fields", [{"duration": "auto"}, {"duration": -1}, {"num_videos": "all"}, {"duration": None}]
)
def test_a_request_whose_cost_has_no_bound_is_refused(guard, fields):
    assert_refused(guard, buy_video(guard, **fields), "unbounded")


@pytest.mark.parametrize(
    "body",
    [
        b'{"n": 1, "n": 9}',
        b'{"n": [9]}',
        b'{"n": NaN}',
        b'{"a": 1e999}',
        b"{",
        b"[" * 100_000,
        b'{"a": "data:;base64,!"}',
    ],
    ids=range(7),
)
def test_a_body_that_cannot_be_read_for_certain_is_refused(guard, body):
    response = guard.http.post(IMAGES, content=body, headers={"content-type": "application/json"})
    assert_refused(guard, response, "unreadable_request")


def test_a_form_that_is_cut_short_is_refused(guard):
    part = b'--x\r\nContent-Disposition: form-data; name="n"\r\n\r\n1'
    response = guard.http.post(
        IMAGES, content=part, headers={"content-type": "multipart/form-data; boundary=x"}
    )
    assert_refused(guard, response, "unreadable_request", "cut short")


def test_a_free_route_cannot_be_bent_into_a_paid_one(guard):
    response = guard.http.get("https://api.openai.com/v1/models/%2e%2e")
    assert_refused(guard, response, "unreadable_request")


def test_a_route_that_the_profile_does_not_know_is_refused(guard):
    assert_refused(guard, guard.http.post("https://api.openai.com/v1/fine_tuning/jobs"), "unknown_route")


def test_a_purchase_in_a_form_that_its_profile_cannot_price_is_refused(guard):
    assert_refused(guard, buy_image(guard, output_format="svg"), "unknown_route", "svg")


def test_a_key_that_is_not_the_placeholder_is_refused_and_not_recorded(guard):
    response = buy_image(guard, headers={"Authorization": "Bearer sk-from-a-dotenv"})
    assert_refused(guard, response, "foreign_key", "--env-file")
    assert "sk-from" not in str(guard.refusals())


def test_a_known_provider_that_is_not_set_up_is_still_intercepted(services):
    guard = services.attach({"openai": {"profile": "openai", "prices": PRICES}}).guard()
    assert_refused(
        guard, guard.http.post(f"{QUEUE}/{VIDEO_MODEL}", json={}), "host_not_allowed", "fal is not set up"
    )


def test_a_request_past_the_size_limit_is_refused_before_its_body_is_read(guard):
    direct = httpx.URL(guard.access.direct_url)
    with socket.create_connection((direct.host, direct.port)) as connection:
        head = f"POST {direct.path}/api.openai.com/v1/images/edits HTTP/1.1\r\nHost: x\r\n"
        connection.sendall(f"{head}Content-Length: {2 << 30}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 403")
    assert "at most 1 GiB" in guard.refusals()[0].message


def test_too_many_fields_are_refused(guard):
    assert_refused(
        guard, guard.http.post(IMAGES, content=json.dumps({"a": [0] * 10**6})), "too_large", "2 MiB"
    )


def test_only_a_live_session_is_served(services, guard, serve):
    other = serve(lambda _: (200, {}))
    address = guard.access.proxy_url.rpartition("@")[2]
    with httpx.Client(proxy=f"http://{address}", trust_env=False) as anonymous:
        assert anonymous.get(other.url).status_code == 407
        with pytest.raises(httpx.ProxyError, match="407"):
            anonymous.post(IMAGES)
    with httpx.Client(proxy=f"http://a:guess@{address}", verify=guard.trust, trust_env=False) as stranger:
        assert reason(stranger.get(other.url)) == reason(stranger.post(IMAGES)) == "session_ended"
    assert buy_image(guard).status_code == 200
    services.ledger.CloseSession(CloseSessionRequest(session_id=guard.session.id))
    assert reason(buy_image(guard)) == "session_ended"
    eventually(lambda: guard.http.get("https://api.openai.com/v1/models").status_code == 403)
    assert (other.seen, len(services.practice.bill())) == ([], 1)


def test_an_agent_reaches_only_the_hosts_that_it_is_allowed(services, serve):
    allowed, other = serve(lambda request: (200, request.body)), serve(lambda _: (200, {}))
    agent = services.attach().agent(allow_hosts=[allowed.url.removeprefix("http://")])
    assert agent.http.post(allowed.url, content=b"echo").content == b"echo"
    assert "Proxy-Authorization" not in allowed.seen[0].headers
    assert reason(agent.http.get(other.url)) == "host_not_allowed"
    assert reason(agent.http.get(other.url.replace("http", "https"))) == "host_not_allowed"
    assert other.seen == []


def test_a_participant_reaches_only_its_own_tasks_and_outputs(services, agent):
    agent.permit("fal", "video")
    task = buy_video(agent).json()
    output = agent.settled()[0].outputs[0].url
    rival = agent.binding.agent()
    assert agent.http.get(output).status_code == 200
    for method, url in (("GET", task["status_url"]), ("PUT", task["cancel_url"]), ("GET", output)):
        assert reason(rival.http.request(method, url)) == "foreign_task"


@pytest.mark.parametrize(
    ("route", "body", "why"),
    [
        ("images/paint", {}, purchase_pb2.REFUSAL_REASON_UNKNOWN_ROUTE),
        ("images/edits", {"image": {"$input": "nothing"}}, purchase_pb2.REFUSAL_REASON_UNAPPROVED_INPUT),
        ("images/edits", {"n": 0}, purchase_pb2.REFUSAL_REASON_UNBOUNDED),
        ("images/edits", [], purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST),
    ],
)
def test_a_bad_plan_is_explained_and_not_recorded(agent, route, body, why):
    assert agent.plan("openai", route, body).problem.reason == why
    assert agent.refusals() == []


def test_an_agent_whose_session_was_ended_under_it_has_that_on_record(services, agent):
    services.ledger.CloseSession(CloseSessionRequest(session_id=agent.session.id))
    token = agent.access.direct_url.rpartition("/")[2]
    services.submitter.GetAccess(
        GetAccessRequest(binding_id=agent.binding.id, session_token=token, session_id=agent.session.id)
    )
    assert [reason(buy_image(agent)) for _ in range(2)] == ["session_ended"] * 2
    assert [each.reason for each in agent.refusals()] == [purchase_pb2.REFUSAL_REASON_SESSION_ENDED]
