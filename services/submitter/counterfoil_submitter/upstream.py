"""The one HTTP client, for every request that leaves. It never retries, redirects or keeps a cookie."""

import asyncio
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cached_property, lru_cache

import aiohttp
import certifi
import httpx
from aiohttp.http import HttpProcessingError
from yarl import URL

from counterfoil import clock
from counterfoil.errors import InputError
from counterfoil.providers.profile import Errors
from counterfoil.providers.selectors import Message, read_first
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil_submitter import limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.refusals import plain, unreadable
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, Reply, TooLong
from counterfoil_submitter.requests.json_bodies import read_json
from counterfoil_submitter.requests.routing import Target, is_api_host

# A server may close an idle connection just as a request leaves, which would make a needless UNKNOWN.
_IDLE_SECONDS = 1.0
_HEADER_BYTES = 64 * limits.KIB
_UNASKED_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """Only the first three are raised before a request's first byte is written."""
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise httpx.ConnectError(error.os_error.strerror or str(error.os_error)) from None
    except aiohttp.ConnectionTimeoutError:
        raise httpx.ConnectTimeout("") from None
    except aiohttp.ClientHttpProxyError as error:
        raise httpx.ProxyError(f"{error.status} {error.message}") from None
    except aiohttp.ServerTimeoutError:
        raise httpx.ReadTimeout("") from None
    except aiohttp.ClientPayloadError:
        raise httpx.ReadError("the reply was cut short") from None
    except (aiohttp.ClientResponseError, HttpProcessingError):
        raise httpx.RemoteProtocolError("the reply is not valid HTTP") from None
    except aiohttp.ClientError:
        # Its own words may quote the URL, which can hold a key.
        raise httpx.ReadError("the connection was dropped") from None
    except ValueError:
        raise httpx.LocalProtocolError("") from None


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a GET again if it sees its connection drop, and a GET can be a purchase."""
    with _as_httpx_errors():
        return await send(request)


class _Pieces(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for piece in self._response.content.iter_any():
                yield piece

    async def aclose(self) -> None:
        """The connection is kept only if the reply was read to its end."""
        self._response.release()


class Transport:
    def __init__(self, *, keep_alive: bool) -> None:
        connector = aiohttp.TCPConnector(
            limit=0, force_close=not keep_alive, keepalive_timeout=_IDLE_SECONDS if keep_alive else None
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_UNASKED_HEADERS,
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
            middlewares=[_once],
        )

    async def send(
        self, request: httpx.Request, proxy: str | None, trust: ssl.SSLContext | None, silence: float | None
    ) -> httpx.Response:
        stream = request.stream
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True).with_user(None),
                # aiohttp frames a body of unknown length itself.
                headers=[each for each in request.headers.multi_items() if each[0] != "transfer-encoding"],
                data=(request.content or None) if isinstance(stream, httpx.ByteStream) else stream,
                allow_redirects=False,
                proxy=proxy,
                ssl=trust or True,
                server_hostname=request.extensions.get("sni_hostname") if trust else None,
                timeout=aiohttp.ClientTimeout(connect=limits.CONNECT_SECONDS, sock_read=silence),
            )
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_Pieces(response), request=request
        )

    async def close(self) -> None:
        await self._session.close()


_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host"}
)

# These are raised only before the first byte of a request is written.
NOTHING_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


def end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    lowered = ((name.lower(), value) for name, value in headers)
    return [
        (name, value) for name, value in lowered if not (name in _HOP_HEADERS or name.startswith("proxy-"))
    ]


def as_sent(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers]


def spell_failure(error: BaseException) -> str:
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "the connection timed out"
    if isinstance(error, httpx.LocalProtocolError):
        # Its own words quote the header at fault, which may be the key.
        return "the request is not valid HTTP"
    return str(error).rstrip(".") or "the connection was dropped"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Network:
    def __init__(self) -> None:
        self._proxies: Mapping[str, str] = urllib.request.getproxies_environment()
        self._pooled = Transport(keep_alive=True)
        # A connection to a checked address was verified for one name, so it is not kept for another.
        self._single_use = Transport(keep_alive=False)

    @cached_property
    def trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=certifi.where())
        context.load_default_certs()
        for variable in _CA_VARIABLES:
            if path := os.environ.get(variable):
                try:
                    context.load_verify_locations(path)
                except OSError as error:
                    raise InputError(
                        f"{variable} names {path}, which has no certificates: {error}."
                    ) from None
        return context

    def proxy_for(self, url: httpx.URL) -> str | None:
        """The company's proxy, if the URL is to be reached through it."""
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or _is_loopback(url.host):
            return None
        if urllib.request.proxy_bypass_environment(url.netloc.decode(), self._proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @asynccontextmanager
    async def open(self, request: httpx.Request, silence: float | None) -> AsyncIterator[httpx.Response]:
        """Sends it once. `silence` is how long the other side may say nothing."""
        pinned = "sni_hostname" in request.extensions
        proxy = None if pinned else self.proxy_for(request.url)
        if proxy and not proxy.startswith(("http://", "https://")):
            raise httpx.ConnectError("the proxy variables name no HTTP proxy")
        try:
            trust = self.trust if request.url.scheme == "https" or (proxy or "").startswith("https") else None
        except InputError as error:
            raise httpx.ConnectError(str(error)) from None
        response = await (self._single_use if pinned else self._pooled).send(request, proxy, trust, silence)
        try:
            yield response
        finally:
            await response.aclose()

    async def close(self) -> None:
        await asyncio.gather(self._pooled.close(), self._single_use.close())


# The last ones could make a gateway send the key, or the request, somewhere else.
_NOT_FORWARDED = ("content-length", "accept-encoding", "forwarded", "x-forwarded-", "x-http-method")
_NOT_KEPT = ("content-length", "content-encoding", "set-cookie", "date", "server", "alt-svc")
_REDACTED = "[key removed]"
_LONGEST_WAIT_SECONDS = 3600.0
# Most requests go to a few URLs, and parsing one is slow.
_parsed = lru_cache(maxsize=64)(httpx.URL)


class NoReply(Exception):
    def __init__(self, why: str, *, sent: bool) -> None:
        super().__init__(plain(why))
        # False only with proof that no byte left.
        self.sent = sent


@dataclass(frozen=True)
class Outgoing:
    account: Account
    target: Target
    # As in a profile's route: key, none or caller.
    auth: str = "key"
    headers: Iterable[tuple[str, str]] = ()
    body: Body = field(default_factory=Body)

    def url(self) -> httpx.URL:
        """Raises Refused."""
        account, target = self.account, self.target
        base = (
            is_api_host(account.profile, target.host) and account.profile.origin
        ) or f"https://{target.host}"
        try:
            return _parsed(
                (str(account.upstream).rstrip("/") if account.upstream else base) + target.path_and_query
            )
        except httpx.InvalidURL as error:
            raise unreadable(str(error).rstrip(".")) from None

    def build(self) -> httpx.Request:
        account, target = self.account, self.target
        auth = account.profile.auth
        credentials = () if self.auth == "caller" else ("authorization", auth and auth.header.lower())
        headers = [
            (name, value)
            for name, value in end_to_end(self.headers)
            if not (name.startswith(_NOT_FORWARDED) or name in credentials)
        ]
        if self.auth == "key" and auth and account.key and is_api_host(account.profile, target.host):
            headers.append((auth.header, f"{auth.scheme} {account.key}".strip()))
        if account.upstream:
            headers.append(("x-forwarded-host", target.host))
        size = self.body.size
        has_body = bool(size) or target.method in ("POST", "PUT", "PATCH")
        headers += [("accept-encoding", "identity"), *[("content-length", str(size))] * has_body]
        content = self.body.stream() if size > PIECE_BYTES else self.body.read(0, size)
        return httpx.Request(target.method, self.url(), headers=as_sent(headers), content=content)


def _secret_in(response: httpx.Response, key: str) -> str:
    # Providers quote a key in their errors. A very short one could be any word of a good reply.
    return key if len(key) >= (16 if response.is_success else 6) else ""


async def _without(secret: bytes, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Only bytes that may begin the secret wait for the next piece, so a stream's events never do."""
    tail = b""
    async for piece in pieces:
        clean = (tail + piece).replace(secret, _REDACTED.encode())
        lengths = range(len(secret) - 1, 0, -1) if clean[-1:] in secret else ()
        tail = next((secret[:n] for n in lengths if clean.endswith(secret[:n])), b"")
        yield clean[: len(clean) - len(tail)]
    yield tail


def head_and_pieces(response: httpx.Response, key: str) -> tuple[dict[str, str], AsyncIterator[bytes]]:
    """A reply's headers and its body, decompressed and without the key."""
    headers = {
        name: plain(value, 2000)
        for name, value in end_to_end(response.headers.items())
        if name not in _NOT_KEPT
    }
    if not (secret := _secret_in(response, key)):
        return headers, response.aiter_bytes()
    headers = {name: value.replace(secret, _REDACTED) for name, value in headers.items()}
    return headers, _without(secret.encode(), response.aiter_bytes())


def no_reply(error: Exception, request: httpx.Request, key: str) -> NoReply:
    if isinstance(error, NOTHING_LEFT):
        where = request.url.netloc.decode()
        return NoReply(f"{where} could not be reached: {spell_failure(error)}", sent=False)
    if isinstance(error, TooLong):
        return NoReply(f"the reply is over {limits.spell_size(limits.REPLY_BYTES)}", sent=True)
    why = spell_failure(error)
    return NoReply(why.replace(key, _REDACTED) if len(key) >= 6 else why, sent=True)


async def exchange(network: Network, outgoing: Outgoing, seconds: float) -> Reply:
    """Sends it once. Raises NoReply."""
    request, key = outgoing.build(), outgoing.account.key
    try:
        async with asyncio.timeout(seconds), network.open(request, None) as response:
            headers, pieces = head_and_pieces(response, key)
            return Reply(response.status_code, headers, await Body.receive(pieces, limits.REPLY_BYTES))
    except (httpx.HTTPError, OSError, TooLong) as error:
        raise no_reply(error, request, key) from None


def retry_after(value: str | None) -> float:
    """The seconds that a Retry-After header asks for, or 0."""
    try:
        text = (value or "0").strip()
        is_number = text.replace(".", "", 1).isdecimal()
        seconds = float(text) if is_number else (parsedate_to_datetime(text) - clock.now()).total_seconds()
    except (ValueError, TypeError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_WAIT_SECONDS)


USER_AGENT = ("user-agent", "counterfoil")


@dataclass(frozen=True)
class JsonReply:
    reply: Reply
    # It has no `body` if that could not be read.
    message: Message
    # The status with the provider's own words, for when it is not what was hoped for.
    words: str


async def ask(
    network: Network, outgoing: Outgoing, seconds: float, most_bytes: int = limits.FIELDS_BYTES
) -> JsonReply:
    """Raises NoReply."""
    reply = await exchange(network, replace(outgoing, headers=[USER_AGENT, *outgoing.headers]), seconds)
    message: dict[str, object] = {"header": reply.headers}
    with suppress(ValueError, TooLong):
        message["body"] = await asyncio.to_thread(read_json, reply.body, strict=False, most=most_bytes)
    complaint = complaint_in(outgoing.account.profile.errors, message).detail.rstrip(".")
    return JsonReply(reply, message, f"HTTP {reply.status}{': ' if complaint else ''}{complaint}")


def complaint_in(errors: Errors, message: Message) -> Receipt:
    """The provider's own code and words. An error in a shape that the profile does not know is quoted."""
    code, words = read_first(errors.code, message), read_first(errors.message, message)
    words = words or " ".join(str(message.get("error_text", "")).split())
    return Receipt(error_code=plain(code, 200), detail=plain(words))
