"""Where a provider's Chat API is, and the profile of an endpoint that only the configuration names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

from pydantic import ValidationError

from counterfoil.errors import InputError
from counterfoil.providers.config import COMPATIBLE, OWN_ADDRESS, Provider
from counterfoil.providers.profile import Auth, Profile, builtin_profiles
from counterfoil.providers.routes import Route

_CHAT = "/chat/completions"
_USUAL_PATH = "/v1"

R = TypeVar("R", bound=Route)


@dataclass(frozen=True)
class ChatEndpoint:
    """What to give an OpenAI client that runs behind the proxy."""

    # The host, and the path before /chat/completions.
    place: str
    # The variable in which the program finds its placeholder. None if it is given none and needs none.
    key_variable: str | None

    @property
    def base_url(self) -> str:
        """For a client that honours HTTPS_PROXY."""
        return f"https://{self.place}"


def chat_endpoint_of(profile: Profile) -> ChatEndpoint | None:
    for route in profile.models:
        if route.dialect == "chat" and route.path.endswith(_CHAT):
            host = (route.hosts or profile.hosts)[0]
            variable = profile.auth.key_env if profile.auth else next(iter(profile.placeholder_envs), None)
            return ChatEndpoint(host + route.path.removesuffix(_CHAT), variable)
    return None


def is_openai_style(profile: Profile) -> bool:
    return any(route.dialect == "chat" and not route.bridge for route in profile.models)


def _moved(routes: Iterable[R], paths: list[str]) -> list[R]:
    return [
        route.model_copy(update={"path": path + route.path.removeprefix(_USUAL_PATH)})
        for route in routes
        for path in paths
    ]


def _host_of(url: SplitResult) -> str:
    """As a profile writes it: with its port, unless that is the usual one."""
    return re.sub(r":(80|443)$", "", url.netloc.lower())


def compatible_profile(template: Profile, name: str, provider: Provider) -> Profile:
    """The built-in profile, at this provider's own host and path."""
    # A name that only the proxy knows. Clients go round a proxy to a loopback host, but never to this.
    alias = f"{re.sub(r'[^a-z0-9_]+', '-', name.lower())}.{template.hosts[0]}"
    if provider.base_url:
        url = urlsplit(provider.base_url)
        host = _host_of(url)
        hosts = [host] if url.scheme == "https" else [alias, host]
        origin, paths = f"{url.scheme}://{url.netloc}", [url.path.rstrip("/")]
        if not paths[0]:
            paths.append(_USUAL_PATH)
    else:
        # An upstream that has a path is a base URL already.
        has_path = urlsplit(provider.upstream or "").path.strip("/")
        hosts, origin, paths = [alias], None, [""] if has_path else [_USUAL_PATH, ""]
    return template.model_copy(
        update={
            "hosts": hosts,
            "origin": origin,
            "auth": Auth(key_env=provider.key_env, scheme="Bearer") if provider.key_env else None,
            "models": _moved(template.models, paths),
            "free": _moved(template.free, paths),
            "probe": template.probe
            and template.probe.with_paths(lambda path: paths[0] + path.removeprefix(_USUAL_PATH)),
        }
    )


def as_openai_default(profile: Profile) -> Profile:
    """With the variables that lead an OpenAI SDK to it."""
    endpoint = chat_endpoint_of(profile)
    assert endpoint
    return profile.model_copy(
        update={
            "base_urls": {"OPENAI_BASE_URL": endpoint.place},
            "placeholder_envs": [*profile.placeholder_envs, "OPENAI_API_KEY"],
        }
    )


def built_in_profile(name: str, provider: Provider) -> Profile:
    """The one that the provider names, at the provider's own address where it has one."""
    profile = builtin_profiles()[provider.profile]
    if provider.profile == COMPATIBLE:
        return compatible_profile(profile, name, provider)
    if not profile.endpoint_env:
        return profile
    url = urlsplit(provider.base_url or f"https://{profile.hosts[0]}")
    host = _host_of(url)
    return profile.model_copy(
        update={
            "hosts": [host],
            "origin": f"{url.scheme}://{url.netloc}",
            "base_urls": {profile.endpoint_env: host + url.path.rstrip("/")},
        }
    )


def implied_provider(name: str, variables: Mapping[str, str]) -> Provider:
    """The entry of a built-in provider that no file describes."""
    variable = builtin_profiles()[name].endpoint_env
    try:
        return Provider(profile=name, base_url=variables.get(variable, "").strip() if variable else None)
    except ValidationError:
        raise InputError(
            f"{name} needs its address in {variable}, such as {OWN_ADDRESS[name]}, with no key or query."
        ) from None


def is_set_up(profile: Profile, variables: Mapping[str, str]) -> bool:
    """Whether these have all that a built-in provider needs."""
    if profile.auth is None:
        return False
    needed = filter(None, (profile.auth.key_env, profile.endpoint_env))
    return all(variables.get(name, "").strip() for name in needed)
