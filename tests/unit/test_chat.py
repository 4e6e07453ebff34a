"""The one request that the built-in agent, model reviewers and the semantic judge send."""

import json
from datetime import timedelta
from email.utils import format_datetime

import httpx
import pytest

from counterfoil import clock
from counterfoil.chat import ChatRequest, retry_delay


@pytest.mark.parametrize(
    ("header", "delay"),
    [("3", 3), ("0", 0), ("1.5", 1.5), ("9" * 5000, 60), ("soon", 2), ("-1", 2), ("nan", 2), (None, 2)],
)
def test_retry_after_is_followed_within_a_limit(header, delay):
    response = httpx.Response(429, headers={"retry-after": header} if header else {})
    assert retry_delay(response, default=2) == delay


@pytest.mark.parametrize(("hours", "delay"), [(1, 60), (-1, 0)])
def test_retry_after_may_be_a_date(hours, delay):
    date = format_datetime(clock.now() + timedelta(hours=hours), usegmt=True)
    assert retry_delay(httpx.Response(429, headers={"retry-after": date}), default=2) == delay


@pytest.mark.parametrize(("key", "authorization"), [("secret", "Bearer secret"), (None, None)])
async def test_a_request_has_the_options_and_survives_half_a_character(key, authorization):
    messages = [{"role": "user", "content": "é \ud83d"}]
    async with httpx.AsyncClient() as client:
        request = ChatRequest("http://model.invalid/v1", key, "small", messages, {"seed": 1}).build(client)
    assert (request.url.path, request.headers.get("authorization")) == ("/v1/chat/completions", authorization)
    assert json.loads(request.content) == {"seed": 1, "model": "small", "messages": messages}
