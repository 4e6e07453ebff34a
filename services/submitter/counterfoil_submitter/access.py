"""What a program is given in order to buy through the proxy."""

from urllib.parse import quote

from counterfoil.formats.services import variable_of_service
from counterfoil.providers.profile import builtin_profiles
from counterfoil.v1.submitter_pb2 import Access
from counterfoil_submitter.bindings import Binding
from counterfoil_submitter.routing import host_of
from counterfoil_submitter.sessions import placeholder, token_digest

# The path under which the proxy is reached as a server: <this><token>/<host>/<path>.
DIRECT_PREFIX = "/_counterfoil/"


def access_for(binding: Binding, token: str, address: str, ca_pem: str) -> Access:
    escaped = quote(token, safe="")
    direct_url = f"http://{address}{DIRECT_PREFIX}{escaped}"
    hosts = [host for profile in builtin_profiles().values() for host in profile.hosts]
    auths = [profile.auth for profile in builtin_profiles().values()]
    variables = {}
    for account in binding.accounts.values():
        profile = account.profile
        hosts += profile.hosts + profile.file_hosts
        hosts += [host_of(account.upstream)] if account.upstream else []
        auths.append(profile.auth)
        for name in (
            profile.auth and profile.auth.key_env,
            account.setup.providers[account.provider].key_env,
            *profile.placeholder_envs,
        ):
            if name:
                variables[name] = placeholder(token_digest(token))
    key_variables = {*variables, *(name for a in auths if a for name in (a.key_env, *a.other_key_envs))}
    # An SDK that ignores proxies is led here even for a provider that is not set up, to be refused.
    for profile in (
        *builtin_profiles().values(),
        *(account.profile for account in binding.accounts.values()),
    ):
        variables |= {name: f"{direct_url}/{place}" for name, place in profile.base_urls.items()}
    for host, service in binding.services.items():
        hosts.append(host)
        variables[variable_of_service(service.name)] = f"http://{host}"
    return Access(
        proxy_url=f"http://session:{escaped}@{address}",
        ca_pem=ca_pem,
        variables=variables,
        direct_url=direct_url,
        hosts=dict.fromkeys(hosts),
        key_variables=sorted(key_variables),
    )
