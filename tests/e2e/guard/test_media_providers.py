"""Speech, transcripts and the media of Runway, Luma, BFL, ElevenLabs, xAI and OpenRouter, under `guard`."""

import json
import secrets
import sys
from collections import Counter
from decimal import Decimal

import pytest

from counterfoil.providers.profile import builtin_profiles
from tests.e2e.guard.project import KEY, PROGRAMS, configure, fresh, report_of
from tests.support.footage import recording
from tests.support.provider_requests import Server

# What each call is charged. The practice provider reports 0.04 an image and 0.07 a second, and its
# recording lasts 3 seconds. A prompt is the call's name and nine more characters.
CHARGES = {
    "runway_video": "0.14",
    "runway_image": "0.04",
    "luma_image": "0.04",
    "luma_video": "0.35",
    "bfl_image": "0.04",
    "eleven_speech": "0.00176",
    "eleven_stream": "0.00176",
    "eleven_timestamps": "0.00208",
    "eleven_transcript": "0.000184",
    "xai_image": "0.04",
    "xai_video": "0.07",
    "openai_speech": "0.00033",
    "openai_transcript": "0.000225",
    # Subtitles come with no usage.
    "openai_subtitles": None,
    "openai_streamed_image": "0.00817",
    "router_image": "0.04",
    "router_video": "0.07",
    "router_speech": "0.00176",
}
IMAGE, VIDEO = (
    {"model": "*", "kind": "image", "each": "0.04"},
    {"model": "*", "kind": "video", "per_second": "0.07"},
)
AZURE = "https://ours.openai.azure.com"
TRANSCRIPT = {"model": "*", "kind": "analysis", "at_most": {"audio_seconds": 60}}
# These have no list price, or one below the practice provider's. All else is at its list price.
PRICES = {
    "runway": [IMAGE, VIDEO],
    "luma": [IMAGE, VIDEO],
    "openrouter": [IMAGE, VIDEO, {"model": "*", "kind": "audio", "per": {"characters": "0.00008"}}],
    "bfl": [],
    "elevenlabs": [TRANSCRIPT | {"per": {"audio_seconds": "0.0000611"}, "unless": ["extras"]}],
    "xai": [],
    "openai": [TRANSCRIPT | {"per": {"audio_seconds": "0.000075"}}],
}


@pytest.fixture
def run_all(project, provider, tmp_path):
    configure(tmp_path, {name: {"upstream": provider.url, "prices": each} for name, each in PRICES.items()})
    (tmp_path / "talk.wav").write_bytes(recording(3, container="wav"))
    keys = {builtin_profiles()[name].auth.key_env: KEY for name in PRICES}
    command = [sys.executable, PROGRAMS / "media_sdks.py", secrets.token_hex(4), "talk.wav", *CHARGES]

    def run():
        done = project.guard(command, "--json", cwd=tmp_path, env=keys, price=None)
        return json.loads(done.stdout), report_of(done)

    return run


def test_each_is_bought_once_stored_and_charged_rightly(project, provider, run_all):
    results, report = run_all()

    assert {name: each for name, each in results.items() if "error" in each} == {}
    assert len(provider.bill()) == len(CHARGES)
    charges = (each["charge"] for each in report["submissions"])
    assert Counter(each and Decimal(each) for each in charges) == Counter(
        each and Decimal(each) for each in CHARGES.values()
    )
    submissions = project.submissions(report["job"])
    assert all(each.charge_micros <= each.request.hold_micros for each in submissions)
    stored = {output.digest.removeprefix("sha256:") for each in submissions for output in each.outputs}
    assert len(stored) == len(CHARGES)
    assert {each["sha256"] for each in results.values()} - {None} <= stored


def test_a_reply_cannot_lead_a_poll_and_its_key_to_another_host(project, tmp_path):
    def answer(request):
        if request.command == "POST":
            return 200, {"id": secrets.token_hex(4), "polling_url": "https://other.invalid/v1/get_result"}
        return 200, {"status": "Error"}

    body = json.dumps({"prompt": fresh()})
    buy = f"curl -sS -H \"x-key: $BFL_API_KEY\" -d '{body}' https://api.bfl.ai/v1/flux-dev"
    with Server(answer) as upstream:
        configure(tmp_path, {"bfl": {"upstream": upstream.url}})
        done = project.guard(buy, "--json", cwd=tmp_path, env={"BFL_API_KEY": KEY})
    assert [each["state"] for each in report_of(done)["submissions"]] == ["FAILED"]
    assert [each.headers["X-Forwarded-Host"] for each in upstream.seen] == ["api.bfl.ai"] * 2


def test_a_cost_in_dollars_is_not_booked_as_another_currency(own_project, provider, tmp_path):
    price = {"model": "*", "kind": "image", "each": "0.03"}
    configure(tmp_path, {"bfl": {"upstream": provider.url, "prices": [price]}}, currency="EUR")
    buy = """curl -sS -H "x-key: $BFL_API_KEY" -d '{"prompt": "a"}' https://api.bfl.ai/v1/flux-dev"""
    done = own_project.guard(buy, "--json", env={"BFL_API_KEY": KEY}, price=None)
    assert (report_of(done)["charged"], provider.bill()[0]["amount"]) == ("0.03", "0.04")


def test_no_sdks_retry_buys_again_when_every_connection_drops(provider, run_all):
    provider.fault(on="create", action="drop", times=None)
    results, report = run_all()

    assert [name for name, each in results.items() if "counterfoil_outcome_unknown" not in str(each)] == []
    assert len(provider.bill()) == len(CHARGES)
    assert {(each["state"], each["charge"]) for each in report["submissions"]} == {("UNKNOWN", None)}


def test_azure_is_metered_in_both_of_its_forms(project, provider, tmp_path):
    configure(tmp_path, {"azure-openai": {"base_url": AZURE, "upstream": provider.url}})
    keys = {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": f"{AZURE}/"}
    command = [sys.executable, PROGRAMS / "azure_sdk.py", fresh()]
    report = report_of(project.guard(command, "--json", cwd=tmp_path, env=keys))

    lines = [*provider.bill(), *provider.model_calls()]
    assert [each["model"] for each in lines] == ["our-painter", "our-painter", "gpt-4o", "gpt-4o"]
    assert Decimal(report["charged"]) == pytest.approx(
        sum(Decimal(each["amount"]) for each in lines), abs=Decimal("0.000002")
    )
