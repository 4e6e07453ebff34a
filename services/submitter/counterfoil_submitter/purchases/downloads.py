"""Fetches one output into the store, from a public address or one that the configuration names."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import httpx

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.patterns import matches
from counterfoil.v1.purchase_pb2 import Output
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.refusals import Refused, plain
from counterfoil_submitter.requests import media_types
from counterfoil_submitter.requests.bodies import media_type_in
from counterfoil_submitter.requests.routing import Target, is_api_host, is_own_host, plain_host
from counterfoil_submitter.upstream import Network, Outgoing, retry_after, spell_failure

T = TypeVar("T")


_REDIRECTS = 5
_PROBE_SECONDS = 10.0
_GONE = (400, 401, 403, 404, 410)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Forbidden(Exception):
    """It will not be fetched, however often it is tried."""


class Failed(Exception):
    def __init__(self, why: str, *, gone: bool = False, for_good: bool = False, wait: float = 0.0) -> None:
        super().__init__(plain(why))
        # The server says that there is no such file, rather than that it cannot answer now.
        self.gone = gone
        # And that there will be none: the link has expired.
        self.for_good = for_good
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


async def _require_file(response: httpx.Response) -> None:
    status = response.status_code
    if status == 200:
        return
    # Object stores say so in the body.
    expired = status in _GONE and b"expired" in (await anext(response.aiter_bytes(), b"")).lower()
    wait = retry_after(response.headers.get("retry-after"))
    why = f"HTTP {status}{', the link has expired' if expired else ''}"
    raise Failed(why, gone=status in _GONE, for_good=expired or status == 410, wait=wait)


def _declared_type(response: httpx.Response) -> str:
    return plain(media_type_in(response.headers.get("content-type", "")), 200)


def _require_medium(head: bytes, response: httpx.Response, link: str) -> None:
    if not head:
        raise Failed("the file is empty", gone=True)
    if wrong := media_types.wrong_content(head, _declared_type(response), link):
        raise Failed(f"its link gives {wrong}, which is not what was bought", gone=True)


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

    async def _keep(self, link: str, is_medium: bool, response: httpx.Response) -> Output:
        await _require_file(response)
        too_large = Forbidden(f"it is over {limits.spell_size(limits.OUTPUT_BYTES)}")
        if int(response.headers.get("content-length", 0)) > limits.OUTPUT_BYTES:
            raise too_large
        head = b""
        with self._store.incoming() as incoming:
            # A body that ends before its stated length, or before its last chunk, raises here.
            async for piece in response.aiter_bytes():
                head += piece[: media_types.HEAD_BYTES - len(head)]
                incoming.write(piece)
                if incoming.size > limits.OUTPUT_BYTES:
                    raise too_large
            if is_medium or not head:
                _require_medium(head, response, link)
            digest = await asyncio.to_thread(incoming.commit)
        media_type = _declared_type(response)
        if not media_type.startswith(("image/", "video/", "audio/")):
            media_type = media_types.media_type_of(head) or media_type
        if media_type in ("", media_types.UNKNOWN):
            media_type = media_types.media_type_in_name(link) or media_types.UNKNOWN
        return Output(digest=digest, size=incoming.size, media_type=media_type)

    async def _hop(
        self, requests: list[httpx.Request], url: httpx.URL, read: Callable[[httpx.Response], Awaitable[T]]
    ) -> T | httpx.URL:
        for request in requests:
            try:
                async with self._network.open(request, limits.READ_SECONDS) as response:
                    if response.has_redirect_location:
                        return url.join(response.headers["location"])
                    return await read(response)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if request is requests[-1]:
                    raise
        raise AssertionError("there is always one request")

    async def _get(
        self, account: Account, link: str, keyed: bool, read: Callable[[httpx.Response], Awaitable[T]]
    ) -> T:
        try:
            url = httpx.URL(link)
            for redirects in range(_REDIRECTS + 1):
                found = await self._hop(
                    await self._requests(account, url, keyed and not redirects), url, read
                )
                if not isinstance(found, httpx.URL):
                    return found
                url = found
        except (httpx.InvalidURL, Refused, ValueError, OverflowError):
            raise Forbidden("its URL cannot be read") from None
        except (httpx.HTTPError, OSError) as error:
            raise Failed(spell_failure(error)) from error
        raise Forbidden(f"it redirects more than {_REDIRECTS} times")

    async def fetch(self, account: Account, link: str, *, keyed: bool, is_medium: bool = True) -> Output:
        """One try. Raises Failed or Forbidden."""
        output = await self._get(account, link, keyed, partial(self._keep, link, is_medium))
        output.url = link
        return output

    async def is_gone(self, account: Account, link: str) -> bool:
        """Whether its server says that it has no such file. It reads only the first bytes."""

        async def look(response: httpx.Response) -> None:
            await _require_file(response)
            _require_medium(await anext(response.aiter_bytes(), b""), response, link)

        try:
            # A file on the API's own host is read there with the key, and is not served to others.
            if not is_api_host(account.profile, link.partition("://")[2].partition("/")[0]):
                await asyncio.wait_for(self._get(account, link, False, look), _PROBE_SECONDS)
        except Failed as failure:
            return failure.gone
        except (Forbidden, TimeoutError):
            # That says nothing of what the provider can reach.
            return False
        return False
