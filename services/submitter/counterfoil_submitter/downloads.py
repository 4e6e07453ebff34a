"""Fetches one output into the store, from a public address or one that the configuration names."""

import asyncio
import ipaddress
import mimetypes
import socket

import httpx

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.formats.profile_patterns import matches
from counterfoil.v1.purchase_pb2 import Output
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.bodies import media_type_in
from counterfoil_submitter.exchanges import Outgoing, retry_after
from counterfoil_submitter.network import Network, spell_failure
from counterfoil_submitter.refusals import Refused, plain
from counterfoil_submitter.routing import Target, is_own_host, plain_host

_REDIRECTS = 5
_GONE = (400, 401, 403, 404, 410)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Forbidden(Exception):
    """It will not be fetched, however often it is tried."""


class Failed(Exception):
    def __init__(self, why: str, *, gone: bool = False, wait: float = 0.0) -> None:
        super().__init__(plain(why))
        # The server says that there is no such file, rather than that it cannot answer now.
        self.gone = gone
        self.wait = wait


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if address.is_site_local:
            return False
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not address.is_multicast


def _is_named(account: Account, url: httpx.URL) -> bool:
    entry = account.setup.providers[account.provider]
    spelt_out = [host for host in entry.profile.hosts + entry.profile.file_hosts if "*" not in host]
    named = entry.private_output_hosts + spelt_out
    if account.upstream and account.upstream.host == url.host:
        return True
    return matches(url.host, named) or matches(url.netloc.decode(), named)


class Downloads:
    def __init__(self, network: Network, store: ArtifactStore) -> None:
        self._network = network
        self._store = store

    async def _checked_addresses(self, account: Account, url: httpx.URL) -> list[str]:
        """Empty where the company's proxy is to make the connection."""
        proxied = self._network.proxy_for(url)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if proxied:
                return []
            raise
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if private := [address for address in addresses if not is_public(address)]:
            raise Forbidden(
                f"{url.host} is at a private address ({private[0]}). To allow it, name it in "
                f"providers.{account.provider}.private_output_hosts"
            )
        return [] if proxied else addresses

    async def _requests(self, account: Account, url: httpx.URL, keyed: bool) -> list[httpx.Request]:
        """The ways to reach it, to be tried in order."""
        if url.scheme not in ("http", "https") or not url.host:
            raise Forbidden("its URL is not an HTTP URL")
        host = plain_host(url.netloc.decode())
        path, _, query = url.raw_path.decode().partition("?")
        own = Outgoing(account, Target("GET", host, path, query), "key" if keyed else "none")
        if is_own_host(account.profile, host) and account.upstream:
            return [own.build()]
        direct = httpx.Request(
            "GET", url, headers={"accept-encoding": "identity", "user-agent": "counterfoil"}
        )
        if is_own_host(account.profile, host) and keyed:
            direct = own.build()
        if _is_named(account, url) or not (addresses := await self._checked_addresses(account, url)):
            return [direct]
        # The address that was checked is the one connected to, whatever the name resolves to next.
        name = {"sni_hostname": url.raw_host.decode()}
        return [
            httpx.Request("GET", direct.url.copy_with(host=address), headers=direct.headers, extensions=name)
            for address in addresses
        ]

    async def _keep(self, response: httpx.Response, url: httpx.URL) -> Output:
        if response.status_code != 200:
            wait = retry_after(response.headers.get("retry-after"))
            raise Failed(f"HTTP {response.status_code}", gone=response.status_code in _GONE, wait=wait)
        too_large = Forbidden(f"it is over {limits.spell_size(limits.OUTPUT_BYTES)}")
        if int(response.headers.get("content-length", 0)) > limits.OUTPUT_BYTES:
            raise too_large
        with self._store.incoming() as incoming:
            # A body that ends before its stated length, or before its last chunk, raises here.
            async for piece in response.aiter_bytes():
                incoming.write(piece)
                if incoming.size > limits.OUTPUT_BYTES:
                    raise too_large
            if not incoming.size:
                raise Failed("the file is empty", gone=True)
            digest = await asyncio.to_thread(incoming.commit)
        media_type = plain(media_type_in(response.headers.get("content-type", "")), 200)
        if media_type in ("", "application/octet-stream"):
            media_type = mimetypes.guess_type(url.path, strict=False)[0] or "application/octet-stream"
        return Output(digest=digest, size=incoming.size, media_type=media_type)

    async def _hop(self, account: Account, url: httpx.URL, keyed: bool) -> Output | httpx.URL:
        requests = await self._requests(account, url, keyed)
        for request in requests:
            try:
                async with self._network.open(request, limits.READ_SECONDS) as response:
                    if response.has_redirect_location:
                        return url.join(response.headers["location"])
                    return await self._keep(response, url)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if request is requests[-1]:
                    raise
        raise AssertionError("there is always one request")

    async def fetch(self, account: Account, link: str, *, keyed: bool) -> Output:
        """One try. Raises Failed or Forbidden."""
        try:
            url = httpx.URL(link)
            for redirects in range(_REDIRECTS + 1):
                found = await self._hop(account, url, keyed and not redirects)
                if isinstance(found, Output):
                    found.url = link
                    return found
                url = found
        except (httpx.InvalidURL, Refused, ValueError, OverflowError):
            raise Forbidden("its URL cannot be read") from None
        except (httpx.HTTPError, OSError) as error:
            raise Failed(spell_failure(error)) from None
        raise Forbidden(f"it redirects more than {_REDIRECTS} times")
