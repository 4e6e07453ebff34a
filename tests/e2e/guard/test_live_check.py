"""`doctor --live`, against the practice provider and against servers that break one assumption each."""

from decimal import Decimal

import pytest

from counterfoil.providers.profile import builtin_profiles
from tests.e2e.guard.project import KEY, configure
from tests.support.cli import counterfoil
from tests.support.provider_requests import Server

PROFILES = [name for name in builtin_profiles() if name != "openai-compatible"]
# Luma has no list price, and the practice provider reports more than that of the others.
OWN_PRICE = ("luma", "runway", "bfl")


def doctor(project, folder, name, upstream, *flags, budget="1", expect=0):
    prices = [{"model": "*", "kind": "image", "each": "0.04"}] if name in OWN_PRICE else []
    address = {"base_url": "https://ours.openai.azure.com"} if name == "azure-openai" else {}
    configure(folder, {name: {"upstream": upstream, "prices": prices, **address}})
    env = {builtin_profiles()[name].auth.key_env: KEY, "COUNTERFOIL_HOME": project.home}
    return counterfoil(
        "doctor", "--live", name, "--budget", budget, *flags, cwd=folder, env=env, expect=expect
    )


def failing(done):
    return [each["name"] for each in done.json["assumptions"] if each["holds"] is False]


@pytest.mark.parametrize("name", PROFILES)
def test_each_built_in_profile_has_a_cheap_purchase_that_proves_it(project, provider, tmp_path, name):
    found = doctor(project, tmp_path, name, provider.url, "--yes", "--json", budget="0.25").json
    assert (found["ok"], found["held"]) == (True, "0.00")
    assert 0 < Decimal(found["charged"]) < Decimal("0.1")
    assert {"request", "charge"} <= {each["name"] for each in found["assumptions"] if each["holds"]}


def test_nothing_is_bought_without_consent_or_past_the_budget(project, provider, tmp_path):
    assert "add --yes" in doctor(project, tmp_path, "fal", provider.url, expect=2).stderr
    done = doctor(project, tmp_path, "fal", provider.url, "--yes", "--json", budget="0.001", expect=1)
    assert (failing(done), provider.bill()) == (["request"], [])


@pytest.mark.parametrize(
    ("reply", "broken"),
    [
        ({"images": [{"link": "x"}]}, ["request id", "outputs", "charge"]),
        ({"data": [{"b64_json": "bm8gaW1hZ2U="}]}, ["request id", "kind", "charge"]),
        (
            {
                "data": [],
                "usage": {
                    "output_tokens": 9000,
                    "input_tokens_details": {"text_tokens": 1, "image_tokens": 0},
                },
            },
            ["request id", "outputs", "hold"],
        ),
    ],
)
def test_a_reply_that_is_not_as_the_profile_assumes_is_named(request, tmp_path, reply, broken):
    # A charge above its hold freezes the channel.
    project = request.getfixturevalue("own_project" if "hold" in broken else "project")
    with Server(lambda _: (200, reply)) as upstream:
        flags = ("--yes", "--json", "--model", "gpt-image-2.6-flare")
        assert failing(doctor(project, tmp_path, "openai", upstream.url, *flags, expect=1)) == broken
