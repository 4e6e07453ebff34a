"""What each profile demands of the readiness checks."""

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.errors import InputError
from counterfoil.project.templates import copy_project
from counterfoil.providers.profile import builtin_profiles
from counterfoil.suites.registry import load_registry
from counterfoil.v1.run_pb2 import Participant, Readiness, ReadinessCheck, RunSpec
from counterfoil.worker.readiness.interception import canary_request
from counterfoil_dispatcher.planning.profiles import canonical_profile, host_isolation, require_profile

NAMES = (
    "isolation",
    "credentials",
    "inputs",
    "media_parameters",
    "content_review",
    "journal",
    "interception",
)
FULL = {"evaluation_profile": "full", "execution_mode": "agent_native", "isolation": "sandbox"}
HOST = {"execution_mode": "host_controlled_repair"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    root = tmp_path_factory.mktemp("starter")
    copy_project("starter", root)
    return load_registry(Folder(root), "starter")


def readiness(**statuses):
    found = dict.fromkeys(NAMES, "READY") | statuses
    checks = [
        ReadinessCheck(name=n, status=s, affected_cases=["studio-image"]) for n, s in found.items() if s
    ]
    return Readiness(checks=checks)


def require(registry, checks, cases=None, **fields):
    spec = RunSpec(**FULL | fields, participants=[Participant(agent_id="mine")])
    require_profile(spec, registry, cases or list(registry.cases), checks, dry_run=False)


@pytest.mark.parametrize(
    ("statuses", "fields", "words"),
    [
        ({}, HOST, "needs mode agent_native"),
        ({}, {"isolation": "keys_only"}, "needs isolation sandbox"),
        ({}, {"cases": ["no-permit"]}, "needs the whole suite"),
        ({"journal": "UNKNOWN"}, {}, "for mine: studio-image, product-clip, no-permit$"),
        (
            {"inputs": "BLOCKED"},
            {},
            "no-permit; blocked: studio-image; lacking an input from those: product-clip",
        ),
        *(({name: None}, {}, f"{name} was not checked") for name in NAMES),
    ],
)
def test_the_full_profile_needs_everything(registry, statuses, fields, words):
    require(registry, readiness())
    require(registry, readiness(**statuses), **fields, evaluation_profile="live_diagnostic")
    with pytest.raises(InputError, match=words):
        require(registry, readiness(**statuses), **fields)


def test_an_unknown_profile_is_refused():
    with pytest.raises(InputError, match="full or live_diagnostic"):
        canonical_profile("complete")


def test_host_isolation_is_claimed_only_where_a_sandboxed_canary_was_refused():
    hosted = RunSpec(**FULL | HOST)
    assert "canary" in host_isolation(hosted, readiness())
    for status in ("BLOCKED", "UNKNOWN", None):
        assert host_isolation(hosted, readiness(interception=status)) == "unavailable"
    assert host_isolation(RunSpec(**HOST, isolation="keys_only"), readiness()) == "unavailable"
    assert host_isolation(RunSpec(**FULL), readiness()) == ""


@pytest.mark.parametrize("name", [name for name, each in builtin_profiles().items() if each.purchases])
def test_a_canary_can_be_made_for_each_provider_that_sells(name):
    profile, model = builtin_profiles()[name], "flux-dev" if name == "bfl" else "maker/model"
    for kind in {route.kind or "image" for route in profile.purchases}:
        assert canary_request(profile, kind, model, {}), kind
