"""Fetches one output into the store, from a public address or one that the configuration names.

Each redirect is checked too, and the connection goes to the very address that was checked.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.media import media_types
from counterfoil.providers.patterns import matches
from counterfoil.v1.purchase_pb2 import Output
from counterfoil_submitter import limits
from counterfoil_submitter.addresses import is_public
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.refusals import Refused, printable
from counterfoil_submitter.requests.bodies import media_type_in
from counterfoil_submitter.requests.routing import RequestTarget, host_of, is_api_host, is_own_host
from counterfoil_submitter.upstream import (
    USER_AGENT,
    HttpClient,
    NoReply,
    ProviderRequest,
    parse_url,
    retry_after,
)

T = TypeVar("T")


_REDIRECTS = 5
_PROBE_SECONDS = 10.0
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_GONE = (400, 401, 403, 404, 410)


class DownloadForbidden(Exception):
    """It will not be fetched, however often it is tried."""


class DownloadFailed(Exception):
    def __init__(self, why: str, *, gone: bool = False, permanent: bool = False, wait: float = 0.0) -> None:
        super().__init__(printable(why))
        # The server says that there is no such file, rather than that it cannot answer now.
        self.gone = gone
        # And that there will be none: the link has expired.
        self.permanent = permanent
        self.wait = wait


def _is_named(account: Account, url: URL) -> bool:
    entry = account.setup.providers[account.provider]
    literal_hosts = [host for host in entry.profile.hosts + entry.profile.file_hosts if "*" not in host]
    named = entry.private_output_hosts + literal_hosts
    if account.upstream and account.upstream.host == url.host:
        return True
    return matches(url.host or "", named) or matches(url.host_port_subcomponent or "", named)


async def _require_file(response: aiohttp.ClientResponse) -> None:
    status = response.status
    if status == 200:
        return
    # Object stores say so in the body.
    expired = status in _GONE and b"expired" in (await response.content.readany()).lower()
    wait = retry_after(response.headers.get("retry-after"))
    why = f"HTTP {status}{', the link has expired' if expired else ''}"
    raise DownloadFailed(why, gone=status in _GONE, permanent=expired or status == 410, wait=wait)


def _declared_type(response: aiohttp.ClientResponse) -> str:
    return printable(media_type_in(response.headers.get("content-type", "")), 200)


def _require_medium(head: bytes, response: aiohttp.ClientResponse, link: str) -> None:
    if not head:
        raise DownloadFailed("the file is empty", gone=True)
    if wrong := media_types.wrong_content(head, _declared_type(response), link):
        raise DownloadFailed(f"its link gives {wrong}, which is not what was bought", gone=True)


class Downloader:
    def __init__(self, http: HttpClient, store: ArtifactStore) -> None:
        self._http = http
        self._store = store

    async def _checked_addresses(self, account: Account, url: URL) -> list[str]:
        """Empty where the company's proxy is to make the connection."""
        proxied = self._http.proxy_for(url)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if proxied:
                return []
            raise
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if private := [address for address in addresses if not is_public(address)]:
            raise DownloadForbidden(
                f"{url.host} is at a private address ({private[0]}). To allow it, name it in "
                f"providers.{account.provider}.private_output_hosts"
            )
        return [] if proxied else addresses

    async def _keep(self, link: str, is_medium: bool, response: aiohttp.ClientResponse) -> Output:
        await _require_file(response)
        too_large = DownloadForbidden(f"it is over {limits.format_size(limits.OUTPUT_BYTES)}")
        if int(response.headers.get("content-length", 0)) > limits.OUTPUT_BYTES:
            raise too_large
        head = b""
        with self._store.incoming() as incoming:
            # A body that ends before its stated length, or before its last chunk, raises here.
            async for piece in response.content.iter_any():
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

    async def _request_for(
        self, account: Account, link: str, keyed: bool
    ) -> tuple[URL, list[tuple[str, str]], list[str]]:
        """The URL and headers to send, and the checked addresses to try, if it is bound to any."""
        if not re.match(r"https?://[^/?#]", link, re.IGNORECASE):
            raise DownloadForbidden("its URL is not an HTTP URL")
        url, headers = parse_url(link), [("accept-encoding", "identity"), USER_AGENT]
        destination, host = url, host_of(url)
        if is_own_host(account.profile, host) and (keyed or account.upstream):
            target = RequestTarget("GET", host, url.raw_path, url.raw_query_string)
            request = ProviderRequest(account, target, "key" if keyed else "none")
            destination, headers = request.url(), request.headers_with_key()
            if account.upstream:
                return destination, headers, []
        return (
            destination,
            headers,
            [] if _is_named(account, url) else await self._checked_addresses(account, url),
        )

    @asynccontextmanager
    async def _open(self, account: Account, link: str, keyed: bool) -> AsyncIterator[aiohttp.ClientResponse]:
        url, headers, addresses = await self._request_for(account, link, keyed)
        # The address that was checked is the one connected to, whatever the name resolves to next.
        candidates: Sequence[str | None] = addresses or [None]
        for address in candidates:
            try:
                async with self._http.request(
                    "GET", url, headers, read_timeout=limits.READ_SECONDS, address=address
                ) as response:
                    yield response
                    return
            except NoReply as failure:
                if failure.sent or address == candidates[-1]:
                    raise

    async def _get(
        self, account: Account, link: str, keyed: bool, read: Callable[[aiohttp.ClientResponse], Awaitable[T]]
    ) -> T:
        try:
            for redirects in range(_REDIRECTS + 1):
                async with self._open(account, link, keyed and not redirects) as response:
                    if response.status not in _REDIRECT_STATUSES or "location" not in response.headers:
                        return await read(response)
                    link = urljoin(link, response.headers["location"])
        except (Refused, ValueError, OverflowError):
            raise DownloadForbidden("its URL cannot be read") from None
        except (NoReply, OSError) as error:
            raise DownloadFailed(str(error).rstrip(".") or "the connection was dropped") from error
        raise DownloadForbidden(f"it redirects more than {_REDIRECTS} times")

    async def fetch(self, account: Account, link: str, *, keyed: bool, is_medium: bool = True) -> Output:
        """One try. Raises DownloadFailed or DownloadForbidden."""
        output = await self._get(account, link, keyed, partial(self._keep, link, is_medium))
        output.url = link
        return output

    async def is_gone(self, account: Account, link: str, *, in_doubt: bool) -> bool:
        """Whether its server says that it has no such file, or `in_doubt`. It reads only the first bytes."""

        async def look(response: aiohttp.ClientResponse) -> None:
            await _require_file(response)
            _require_medium(await response.content.readany(), response, link)

        # A file on the API's own host is read there with the key, and is not served to others.
        if is_api_host(account.profile, link.partition("://")[2].partition("/")[0]):
            return in_doubt
        try:
            await asyncio.wait_for(self._get(account, link, False, look), _PROBE_SECONDS)
        except DownloadFailed as failure:
            return failure.gone or in_doubt
        except (DownloadForbidden, TimeoutError):
            # That says nothing of what the provider can reach.
            return in_doubt
        return False
