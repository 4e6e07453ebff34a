"""The one HTTP client, for every request that leaves. It never retries, redirects or keeps a cookie.

It puts the real key into a provider's request, and takes it out of the reply. A failure is a `NoReply`, which
says whether any byte can have been sent.
"""

import asyncio
import os
import re
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from urllib.parse import quote

import aiohappyeyeballs
import aiohttp
import certifi
from aiohttp.http import HttpProcessingError
from yarl import URL

from counterfoil import clock
from counterfoil.errors import InputError
from counterfoil.providers.profile import Errors
from counterfoil.providers.selectors import Message, read_first
from counterfoil.rpc.addresses import is_loopback
from counterfoil.v1.ledger_pb2 import Receipt
from counterfoil_submitter import limits
from counterfoil_submitter.addresses import socket_unless_metadata
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.refusals import printable, unreadable
from counterfoil_submitter.requests.bodies import PIECE_BYTES, Body, Reply, TooLong
from counterfoil_submitter.requests.json_bodies import read_json
from counterfoil_submitter.requests.routing import RequestTarget, is_api_host

USER_AGENT = ("user-agent", "counterfoil")

# A server may close an idle connection just as a request leaves, which would make a needless UNKNOWN.
_IDLE_SECONDS = 1.0
_HEADER_BYTES = 64 * limits.KIB
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host"}
)
# The last ones could make a gateway send the key, or the request, somewhere else.
_NOT_FORWARDED = ("content-length", "accept-encoding", "forwarded", "x-forwarded-", "x-http-method")
_NOT_KEPT = ("content-length", "content-encoding", "set-cookie", "date", "server", "alt-svc")
_REDACTED = "[key removed]"
_MAX_RETRY_AFTER_SECONDS = 3600.0
_ORIGIN_AND_REST = re.compile(r"([^:/?#]+://[^/?#]*)([^#]*)")
_URL_PUNCTUATION = "%!$&'()*+,/:;=?@[\\]^|"

Headers = Iterable[tuple[str, str]]


class NoReply(Exception):
    def __init__(self, why: str, *, sent: bool) -> None:
        super().__init__(printable(why))
        # False only with proof that no byte left.
        self.sent = sent


def _unreachable(url: URL, why: str) -> NoReply:
    return NoReply(f"{url.host_port_subcomponent} could not be reached: {why.rstrip('.')}", sent=False)


@contextmanager
def _raising_no_reply(url: URL) -> Iterator[None]:
    """aiohttp raises the first three only while it connects, before it writes any byte of the request."""
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise _unreachable(url, error.os_error.strerror or str(error.os_error)) from None
    except aiohttp.ConnectionTimeoutError:
        raise _unreachable(url, "the connection timed out") from None
    except aiohttp.ClientHttpProxyError as error:
        raise _unreachable(url, f"{error.status} {error.message}") from None
    except TimeoutError:
        raise NoReply("the connection timed out", sent=True) from None
    except aiohttp.ClientPayloadError:
        raise NoReply("the reply was cut short", sent=True) from None
    except (aiohttp.ClientResponseError, HttpProcessingError):
        raise NoReply("the reply is not valid HTTP", sent=True) from None
    except aiohttp.ClientError:
        # Its own words may quote the URL, which can hold a key.
        raise NoReply("the connection was dropped", sent=True) from None


async def _no_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a GET again if it sees its connection drop, and a GET can be a purchase."""
    with _raising_no_reply(request.url):
        return await send(request)


def parse_url(text: str) -> URL:
    """Keeps its escapes as they are, since a signed link breaks if they change. Raises ValueError."""
    parts = _ORIGIN_AND_REST.match(text)
    if parts is None or not text.isprintable():
        raise ValueError("its URL is not valid")
    path, _, query = quote(parts[2], safe=_URL_PUNCTUATION).partition("?")
    return URL(parts[1]).origin().join(URL.build(path=path or "/", query_string=query, encoded=True))


def end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    lowered = ((name.lower(), value) for name, value in headers)
    return [
        (name, value) for name, value in lowered if not (name in _HOP_HEADERS or name.startswith("proxy-"))
    ]


def headers_of(response: aiohttp.ClientResponse) -> list[tuple[str, str]]:
    """Its end-to-end headers, with their names in lower case."""
    return end_to_end(
        (name.decode(errors="replace"), value.decode(errors="replace"))
        for name, value in response.raw_headers
    )


def retry_after(value: str | None) -> float:
    """The seconds that a Retry-After header asks for, or 0."""
    return min(clock.retry_after_seconds(value) or 0.0, _MAX_RETRY_AFTER_SECONDS)


@dataclass(frozen=True)
class ProviderRequest:
    """A request to a provider, still without its key."""

    account: Account
    target: RequestTarget
    # As in a profile's route: key, none or caller.
    auth: str = "key"
    headers: Headers = ()
    body: Body = field(default_factory=Body)

    @property
    def headers_by_name(self) -> dict[str, str]:
        """As a profile's selectors read them: with their names in lower case."""
        return {name.lower(): value for name, value in self.headers}

    def url(self) -> URL:
        """Raises Refused."""
        account, target = self.account, self.target
        if account.upstream:
            base = str(account.upstream).rstrip("/")
        elif account.profile.origin and is_api_host(account.profile, target.host):
            base = account.profile.origin
        else:
            base = f"https://{target.host}"
        try:
            return parse_url(base + target.path_and_query)
        except ValueError:
            raise unreadable("its URL is not valid") from None

    def headers_with_key(self) -> list[tuple[str, str]]:
        account, target = self.account, self.target
        auth = account.profile.auth
        credentials = () if self.auth == "caller" else ("authorization", auth and auth.header.lower())
        headers = [
            (name, value)
            for name, value in end_to_end(self.headers)
            if not (name.startswith(_NOT_FORWARDED) or name in credentials)
        ]
        if self.auth == "key" and auth and account.key and is_api_host(account.profile, target.host):
            headers.append((auth.header.lower(), f"{auth.scheme} {account.key}".strip()))
        if account.upstream:
            headers.append(("x-forwarded-host", target.host))
        headers.append(("accept-encoding", "identity"))
        if self.body.size or target.method in ("POST", "PUT", "PATCH"):
            headers.append(("content-length", str(self.body.size)))
        return headers


@dataclass(frozen=True)
class StreamedReply:
    """A provider's reply as it arrives: decompressed, and without the key."""

    status: int
    headers: dict[str, str]
    pieces: AsyncIterator[bytes]


async def _without_key(secret: bytes, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Only bytes that may begin the secret wait for the next piece, so a stream's events never do."""
    tail = b""
    async for piece in pieces:
        clean = (tail + piece).replace(secret, _REDACTED.encode())
        lengths = range(len(secret) - 1, 0, -1) if clean[-1:] in secret else ()
        tail = next((secret[:n] for n in lengths if clean.endswith(secret[:n])), b"")
        yield clean[: len(clean) - len(tail)]
    yield tail


def _redacted(response: aiohttp.ClientResponse, key: str) -> StreamedReply:
    headers: dict[str, str] = {}
    for name, value in headers_of(response):
        if name not in _NOT_KEPT:
            headers[name] = printable(f"{headers[name]}, {value}" if name in headers else value, 2000)
    pieces: AsyncIterator[bytes] = response.content.iter_any()
    # Providers quote a key in their errors. A very short one could be any word of a good reply.
    if len(key) >= (16 if 200 <= response.status < 300 else 6):
        headers = {name: value.replace(key, _REDACTED) for name, value in headers.items()}
        pieces = _without_key(key.encode(), pieces)
    return StreamedReply(response.status, headers, pieces)


@dataclass(frozen=True)
class JsonReply:
    reply: Reply
    # It has no `body` if that could not be read.
    message: Message
    # The status with the provider's own words, for when it is not what was hoped for.
    summary: str


def provider_error_in(errors: Errors, message: Message) -> Receipt:
    """The provider's own code and words. An error in a shape that the profile does not know is quoted."""
    code, summary = read_first(errors.code, message), read_first(errors.message, message)
    summary = summary or " ".join(str(message.get("error_text", "")).split())
    return Receipt(error_code=printable(code, 200), detail=printable(summary))


def _new_session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        max_line_size=_HEADER_BYTES,
        max_field_size=_HEADER_BYTES,
        middlewares=[_no_retry],
    )


class HttpClient:
    def __init__(self, *, is_deployed: bool = False) -> None:
        """A deployment's callers name the hosts, and must not be handed this machine's cloud credentials."""
        self._proxies: Mapping[str, str] = urllib.request.getproxies_environment()
        self._socket_factory = socket_unless_metadata if is_deployed else None
        connector = partial(aiohttp.TCPConnector, limit=0, socket_factory=self._socket_factory)
        self._pooled = _new_session(connector(keepalive_timeout=_IDLE_SECONDS))
        # A connection to a checked address was verified for one name, so it is not kept for another.
        self._single_use = _new_session(connector(force_close=True))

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

    def proxy_for(self, url: URL) -> str | None:
        """The company's proxy, if the URL is to be reached through it."""
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or is_loopback(url.host or ""):
            return None
        if urllib.request.proxy_bypass_environment(url.host_port_subcomponent, self._proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    async def connect(self, host: str, port: int) -> socket.socket:
        """For a tunnel. Raises OSError."""
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return await aiohappyeyeballs.start_connection(found, socket_factory=self._socket_factory)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        headers: Headers,
        data: bytes | AsyncIterable[bytes] | None = None,
        *,
        read_timeout: float | None = None,
        decompress: bool = True,
        address: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends it once, to `address` if one is given, whatever its host resolves to. Raises NoReply."""
        proxy = None if address else self.proxy_for(url)
        if proxy and not proxy.startswith(("http://", "https://")):
            raise _unreachable(url, "the proxy variables name no HTTP proxy")
        uses_tls = url.scheme == "https" or (proxy or "").startswith("https")
        try:
            trust = self.trust if uses_tls else None
        except InputError as error:
            raise _unreachable(url, str(error)) from None
        session, server_name = self._pooled, None
        if address:
            headers = [("host", url.host_port_subcomponent or ""), *headers]
            session, server_name, url = self._single_use, url.raw_host, url.with_host(address)
        with _raising_no_reply(url):
            try:
                response = await session.request(
                    method,
                    url,
                    headers=headers,
                    data=data or None,
                    allow_redirects=False,
                    auto_decompress=decompress,
                    proxy=proxy,
                    ssl=trust or True,
                    server_hostname=server_name if trust else None,
                    timeout=aiohttp.ClientTimeout(connect=limits.CONNECT_SECONDS, sock_read=read_timeout),
                )
            except ValueError:
                # Its own words quote the header at fault, which may be the key.
                raise NoReply("the request is not valid HTTP", sent=True) from None
            try:
                yield response
            finally:
                # The connection is kept only if the reply was read to its end.
                response.release()

    @asynccontextmanager
    async def stream(
        self, request: ProviderRequest, seconds: float, read_timeout: float | None = None
    ) -> AsyncIterator[StreamedReply]:
        """Sends it once, with its key. `seconds` is for the whole reply. Raises NoReply."""
        if request.account.offline:
            raise NoReply("the run is offline", sent=False)
        body, url, headers = request.body, request.url(), request.headers_with_key()
        data = body.stream() if body.size > PIECE_BYTES else body.read(0, body.size)
        try:
            async with (
                asyncio.timeout(seconds),
                self.request(
                    request.target.method, url, headers, data, read_timeout=read_timeout
                ) as response,
            ):
                yield _redacted(response, request.account.key)
        except TooLong:
            raise NoReply(f"the reply is over {limits.format_size(limits.REPLY_BYTES)}", sent=True) from None
        except TimeoutError:
            raise NoReply("the connection timed out", sent=True) from None
        except OSError as error:
            raise NoReply(error.strerror or "the connection was dropped", sent=True) from None

    async def send(self, request: ProviderRequest, seconds: float) -> Reply:
        """As `stream`, with the whole reply."""
        async with self.stream(request, seconds) as reply:
            return Reply(reply.status, reply.headers, await Body.receive(reply.pieces, limits.REPLY_BYTES))

    async def fetch_json(
        self, request: ProviderRequest, seconds: float, max_bytes: int = limits.FIELDS_BYTES
    ) -> JsonReply:
        """For a free call that the submitter makes on its own account. Raises NoReply."""
        reply = await self.send(replace(request, headers=[USER_AGENT, *request.headers]), seconds)
        message: dict[str, object] = {"header": reply.headers}
        with suppress(ValueError, TooLong):
            message["body"] = await asyncio.to_thread(
                read_json, reply.body, strict=False, max_bytes=max_bytes
            )
        provider_error = provider_error_in(request.account.profile.errors, message).detail.rstrip(".")
        return JsonReply(
            reply, message, f"HTTP {reply.status}{': ' if provider_error else ''}{provider_error}"
        )

    async def close(self) -> None:
        await asyncio.gather(self._pooled.close(), self._single_use.close())
