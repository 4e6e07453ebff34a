"""A request is the same request under another key."""

import pytest

from counterfoil.identity import random_id
from scripts.local_servers import Practice
from tests.support.provider_requests import buy_image, buy_video, eventually, reason


@pytest.fixture
def any_key():
    with Practice() as practice:
        yield practice


def test_a_job_buys_nothing_again_after_its_key_is_changed(services, any_key):
    name = random_id("job")
    old = services.attach(key="sk-old-3b7e1c9a5d2f4e6b", upstream=any_key.url).guard(job=name)
    image, task = buy_image(old).json(), buy_video(old).json()
    any_key.fault(action="drop", times=1)
    assert reason(buy_image(old, prompt="lost")) == "outcome_unknown"
    old.settled()
    old.binding.detach()
    eventually(lambda: old.http.get(task["status_url"]).status_code == 403)

    binding = services.attach(key="sk-new-8f2a6c4e0b1d3a5c", upstream=any_key.url)
    assert reason(binding.guard().http.get(task["status_url"])) == "foreign_task"
    new = binding.guard(job=name)
    assert (buy_image(new).json(), buy_video(new).json()) == (image, task)
    assert new.http.get(task["response_url"]).json()["video"]["url"]
    assert reason(buy_image(new, prompt="lost")) == "repeats_unknown"
    assert len(any_key.bill()) == 3
