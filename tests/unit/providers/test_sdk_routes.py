"""Each route of a provider's own SDK is metered, passed as free, or refused by name with a reason."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from counterfoil.providers.patterns import match_path
from counterfoil.providers.profile import builtin_profiles
from counterfoil_submitter.requests.routing import routes_of

# How each generator of SDKs writes a call.
STAINLESS = (
    r"self\._(?P<method>get|post|put|patch|delete)(?:_api_list)?\("
    r'\s*(?:path_template\(\s*)?f?"(?P<path>[^"?]+)'
)
FERN = r'httpx_client\.(?:request|stream)\(\s*f?"(?P<path>[^"]+)",\s*method="(?P<method>\w+)"'
SPEAKEASY = r'method="(?P<method>\w+)",\s*path="(?P<path>[^"]+)"'
# By profile: the package, its files that make calls, their form, the base URL's path, and the least to find.
SDKS = {
    "openai": ("openai", "resources/**/*.py", STAINLESS, "/v1", 300),
    "runway": ("runwayml", "resources/**/*.py", STAINLESS, "", 50),
    "luma": ("luma_agents", "resources/**/*.py", STAINLESS, "/v1", 7),
    "elevenlabs": ("elevenlabs", "**/raw_client.py", FERN, "/", 500),
    "openrouter": ("openrouter", "*.py", SPEAKEASY, "/api/v1", 150),
}


def routes_in(package, files, form, base):
    folder = Path(find_spec(package).origin).parent
    calls = (call for file in folder.glob(files) for call in re.finditer(form, file.read_text()))
    paths = ((call["method"].upper(), re.sub(r"\{.*?\}", "id1", call["path"])) for call in calls)
    return {(method, path if path.startswith("/api/") else base + path) for method, path in paths}


def is_known(profile, method, path):
    served = (route for _, route in routes_of(profile) if route.method == method)
    is_served = any(match_path(route.path, path) is not None for route in served)
    return is_served or profile.reason_to_refuse(method, path) is not None


@pytest.mark.parametrize("name", SDKS)
def test_a_profile_knows_every_route_of_its_sdk_and_no_other(name):
    *sdk, least = SDKS[name]
    profile, routes = builtin_profiles()[name], routes_in(*sdk)

    assert len(routes) >= least
    assert sorted(route for route in routes if not is_known(profile, *route)) == []
    assert not any(is_known(profile, "POST", f"{base}/novelties") for base in ("/v1", "/api/v1"))
