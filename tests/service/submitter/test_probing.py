"""The free calls with which readiness tries a key and asks what its account offers."""

import pytest
import yaml

from counterfoil.providers.profile import builtin_profiles
from counterfoil.v1 import submitter_pb2
from tests.support.purchasing import REAL_KEY

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "ark": "doubao-seedream-4-0-250828",
    "dashscope": "qwen-image",
    "elevenlabs": "eleven_v4",
    "fal": "fal-ai/kling-video/x",
    "gemini": "gemini-2.5-flash",
    "openai": "gpt-image-1",
    "openai-compatible": "gpt-4o",
    "openrouter": "openai/gpt-4o",
    "replicate": "acme/film",
    "xai": "grok-imagine-image-2.0",
}
EVERY_PROVIDER = {name: {"profile": name} for name in builtin_profiles()}
EVERY_PROVIDER["openai-compatible"] |= {"base_url": "https://models.example/v1", "key_env": "MODELS_KEY"}
EVERY_PROVIDER["azure-openai"] |= {"base_url": "https://ours.openai.azure.com"}
# These have no free call that says which models an account has.
SILENT_ON_MODELS = ("azure-openai", "bfl", "luma", "runway")


def probe(binding, provider, *models):
    request = submitter_pb2.ProbeRequest(
        binding_id=binding.id, provider=binding.services.named(provider), models=models
    )
    return binding.services.submitter.Probe(request)


def test_every_profile_tells_a_good_key_from_a_bad_one_and_buys_nothing(services):
    good, bad = (
        services.attach(EVERY_PROVIDER),
        services.attach(EVERY_PROVIDER, key="sk-wrong-0123456789abcdef"),
    )

    for provider in builtin_profiles():
        model, offered = ("any", None) if provider in SILENT_ON_MODELS else (MODELS[provider], True)
        accepted, rejected = probe(good, provider, model), probe(bad, provider, model)
        (offer,) = accepted.models
        found = offer.offered if offer.HasField("offered") else None
        assert (accepted.key, found) == (submitter_pb2.KEY_STATUS_ACCEPTED, offered), accepted
        assert (rejected.key, rejected.models[0].HasField("offered")) == (
            submitter_pb2.KEY_STATUS_REJECTED,
            False,
        )
        assert REAL_KEY not in str(accepted)

    assert {request["method"] for request in services.practice.requests()} == {"GET"}
    assert services.practice.bill() == services.practice.model_calls() == []


@pytest.mark.parametrize("provider", ["fal", "replicate"])
def test_a_published_schema_is_given_by_common_names(services, provider):
    [model] = probe(services.attach(), provider, MODELS[provider]).models

    parameters = {each.common_name: each for each in model.schema.parameters}
    assert (parameters["seconds"].name, parameters["seconds"].maximum) == ("duration", 60)
    assert parameters["resolution"].choices == ["480p", "720p", "1080p"]
    assert b"generate_audio" in services.store.read(model.schema.digest)


def test_a_missing_model_is_told_from_one_that_the_provider_says_nothing_about(services):
    binding = services.attach()
    services.practice.fault(on="other", model="*gone", action="refuse", status=404)
    services.practice.fault(on="other", model="*busy", action="refuse", status=503)

    def offered(provider, *models):
        found = probe(binding, provider, *models).models
        assert not any(each.HasField("schema") for each in found)
        return [each.offered if each.HasField("offered") else None for each in found]

    assert offered("fal", "acme/gone", "acme/busy") == [False, None]
    assert offered("replicate", "acme/gone", "0f3a", "../account") == [False, None, None]
    assert offered("openai", "gone") == [False]
    assert offered("ark", "ep-of-this-account") == [None]


def test_enumerations_are_read_through_references(services, serve):
    fields = {
        "duration": {"allOf": [{"$ref": "#/components/schemas/duration"}]},
        "size": {"anyOf": [{"type": "object"}, {"enum": ["square"]}]},
        "num_outputs": {"anyOf": [{"type": "integer", "maximum": 4}, {"type": "null"}]},
    }
    schemas = {"Input": {"properties": fields, "required": ["duration"]}, "duration": {"enum": [5, 10]}}
    reply = {"latest_version": {"id": "v7", "openapi_schema": {"components": {"schemas": schemas}}}}

    [model] = probe(
        services.attach(upstream=serve(lambda _: (200, reply)).url), "replicate", "acme/film"
    ).models

    assert model.version == "v7"
    assert list(model.schema.parameters) == [
        submitter_pb2.OfferedParameter(
            name="duration", common_name="seconds", required=True, choices=["5", "10"]
        ),
        submitter_pb2.OfferedParameter(name="size", common_name="size"),
        submitter_pb2.OfferedParameter(name="num_outputs", common_name="count", maximum=4),
    ]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ((401, {"error": {"message": f"Wrong key: {REAL_KEY[:8]}***"}}), submitter_pb2.KEY_STATUS_REJECTED),
        ((500, {"error": {"message": f"Failed for {REAL_KEY}"}}), submitter_pb2.KEY_STATUS_UNKNOWN),
        ((200, b"<html>Sign in to the network</html>"), submitter_pb2.KEY_STATUS_UNKNOWN),
        (None, submitter_pb2.KEY_STATUS_UNREACHABLE),
    ],
)
def test_only_a_clear_reply_speaks_for_the_key_and_none_gives_it_away(services, serve, answer, status):
    report = probe(services.attach(upstream=serve(lambda _: answer).url), "openai")

    assert report.key == status
    assert REAL_KEY[:8] not in str(report)


def test_a_probe_that_would_buy_is_never_sent(services):
    profile = builtin_profiles()["fal"].model_dump(mode="json", exclude_defaults=True)
    profile["probe"] = {"key": {"host": "fal.run", "path": "/fal-ai/flux/dev"}}
    (services.folder / "paid-probe.yaml").write_text(yaml.safe_dump(profile))

    report = probe(services.attach({"fal": {"profile": "paid-probe.yaml"}}), "fal")

    assert (report.key, services.practice.requests()) == (submitter_pb2.KEY_STATUS_UNKNOWN, [])
