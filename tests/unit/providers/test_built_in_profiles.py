"""The built-in profiles, and the one whose host is the user's own."""

from importlib import resources

import pytest

from counterfoil.documents.document import parse_document
from counterfoil.errors import InputError
from counterfoil.guard.providers import select_providers
from counterfoil.providers.profile import Profile, builtin_profiles
from counterfoil_submitter.requests.routing import is_api_host

KEYS = {"AZURE_OPENAI_API_KEY": "k" * 32, "FAL_KEY": "f" * 32}


@pytest.fixture(autouse=True)
def outside_any_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def providers_with(endpoint):
    return select_providers(KEYS | {"AZURE_OPENAI_ENDPOINT": endpoint}, []).providers.setup.providers


def test_azures_key_goes_to_its_own_resource_and_no_other():
    profile = providers_with("https://Ours.openai.azure.com/")["azure-openai"].profile
    hosts = ("ours.openai.azure.com", "theirs.openai.azure.com")
    assert [is_api_host(profile, host) for host in hosts] == [True, False]


def test_azure_is_not_guarded_without_a_sound_address():
    assert list(providers_with("")) == ["fal"]
    with pytest.raises(InputError, match="needs its address in AZURE_OPENAI_ENDPOINT") as raised:
        providers_with("https://ours.openai.azure.com/?api-key=secret")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", builtin_profiles())
def test_a_built_in_profile_reads_the_same_as_a_copy_of_it_would(name):
    content = (resources.files("counterfoil.providers") / f"profiles/{name}.yaml").read_bytes()
    assert parse_document(Profile, content, name).value == builtin_profiles()[name]
