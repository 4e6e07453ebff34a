"""One HTTP request from a caller, and the ways to answer it."""

import asyncio
import base64
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.providers.patterns import matches
from counterfoil.providers.profile import Profile
from counterfoil.v1.ledger_pb2 import SESSION_KIND_GUARD
from counterfoil.v1.purchase_pb2 import StoredReply, Submission
from counterfoil_submitter import limits
from counterfoil_submitter.proxy import output_url_rewrite
from counterfoil_submitter.proxy.sessions import DIRECT_PREFIX, SessionCaller
from counterfoil_submitter.proxy.stored_replies import body_of, size_of
from counterfoil_submitter.refusals import ProxyError, Refused, too_large, unreadable
from counterfoil_submitter.requests.bodies import Body, Reply, TooLong
from counterfoil_submitter.requests.routing import RequestTarget, RouteMatch, host_of, normalized_host
from counterfoil_submitter.upstream import ProviderRequest


@dataclass(frozen=True)
class Tunnel:
    """What a CONNECT said. It holds for every request inside, whatever their Host header says."""

    token: str
    host: str
    scheme: str


def token_in(proxy_authorization: str) -> str:
    scheme, _, secret = proxy_authorization.strip().partition(" ")
    if scheme.lower() != "basic":
        return secret.strip()
    try:
        user, _, password = base64.b64decode(secret).decode().partition(":")
    except ValueError:
        return ""
    return unquote(password or user)


def token_and_target(tunnel: Tunnel | None, request: web.BaseRequest) -> tuple[str, RequestTarget]:
    """The session's token and the target, from a tunnel, an absolute URL or the direct form."""
    rest, origin = request.raw_path.partition("#")[0], None
    if not rest.startswith("/"):
        scheme, _, rest = rest.partition("://")
        authority, _, rest = rest.partition("/")
        rest, origin = f"/{rest}", (normalized_host(authority), scheme.lower())
    path, _, query = rest.partition("?")
    if path.startswith(DIRECT_PREFIX):
        token, _, path = path.removeprefix(DIRECT_PREFIX).partition("/")
        host, _, path = path.partition("/")
        return unquote(token), RequestTarget(request.method, normalized_host(host), f"/{path}", query)
    if tunnel:
        return tunnel.token, RequestTarget(request.method, tunnel.host, path, query, tunnel.scheme)
    if origin is None or origin[1] not in ("http", "https"):
        raise unreadable("this is a proxy, and the request names no HTTP host to reach")
    token = token_in(request.headers.get("Proxy-Authorization", ""))
    return token, RequestTarget(request.method, origin[0], path, query, origin[1])


def refusal_response(problem: ProxyError) -> web.Response:
    """Each SDK finds the words in the field where it looks."""
    words = {"code": problem.code, "message": problem.message}
    body = {"error": words | {"type": "counterfoil"}, "detail": problem.message, **words}
    return web.json_response(body, status=403, headers={"x-should-retry": "false"})


def json_reply(document: object) -> Reply:
    return Reply(200, {"content-type": "application/json"}, Body(json.dumps(document).encode()))


@dataclass
class ProxyCall:
    request: web.BaseRequest
    caller: SessionCaller
    target: RequestTarget
    # Set once the reply has begun, after which nothing else can be said.
    response: web.StreamResponse | None = None
    _body: Body | None = None

    async def send_continue(self) -> None:
        if self.request.headers.get("Expect", "").lower() == "100-continue":
            await self.request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self.request.writer.output_size = 0

    async def body(self) -> Body:
        if self._body is None:
            self._body = await self._receive()
        return self._body

    async def _receive(self) -> Body:
        if (self.request.content_length or 0) > limits.REQUEST_BYTES:
            raise too_large("a request", limits.REQUEST_BYTES)
        await self.send_continue()
        try:
            return await Body.receive(self.request.content.iter_any(), limits.REQUEST_BYTES)
        except TooLong:
            raise too_large("a request", limits.REQUEST_BYTES) from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise unreadable("its body is cut short or badly framed") from None

    async def outgoing(self, match: RouteMatch) -> ProviderRequest:
        headers = list(self.request.headers.items())
        return ProviderRequest(match.account, match.target, match.route.auth, headers, await self.body())

    def expect_links(self, urls: Iterable[str]) -> None:
        """Their hosts are intercepted from now on."""
        for url in urls:
            try:
                self.caller.binding.shown_hosts.add(host_of(URL(url)))
            except (ValueError, Refused):
                continue

    async def begin(self, response: web.StreamResponse) -> web.StreamResponse:
        self.response = response
        await response.prepare(self.request)
        return response

    async def _write(
        self,
        head: tuple[int, Mapping[str, str]],
        size: int,
        pieces: Iterable[bytes],
        on_delivered: Callable[[], None],
    ) -> None:
        response = web.StreamResponse(status=head[0], headers=head[1])
        response.content_length = size
        await self.begin(response)
        if self.request.method == "HEAD":
            pieces = ()
        for piece in pieces:
            size -= len(piece)
            transport = self.request.transport
            if not size and transport and not transport.is_closing():
                # Before the last byte, so that it is on record before the caller can ask again.
                on_delivered()
            await response.write(piece)
        await response.write_eof()

    async def answer(self, reply: Reply, on_delivered: Callable[[], None] = lambda: None) -> None:
        await self._write((reply.status, reply.headers), reply.body.size, reply.body.pieces(), on_delivered)

    def _rewrite_base_for(self, submission: Submission, profile: Profile) -> str:
        """Empty unless the SDK ignores proxies, and the provider's links may be dead or out of its reach."""
        path, session = self.request.raw_path, self.caller.session
        sdk = self.request.headers.get("User-Agent", "")
        ignores_proxies = path.startswith(DIRECT_PREFIX) and matches(sdk, profile.proxyless_agents)
        if not ignores_proxies or (
            session.kind == SESSION_KIND_GUARD and submission.session_id == session.id
        ):
            return ""
        token = path.removeprefix(DIRECT_PREFIX).partition("/")[0]
        return f"{output_url_rewrite.SCHEME}{self.request.host}{DIRECT_PREFIX}{token}"

    def expect_outputs(self, submission: Submission) -> None:
        self.expect_links(output.url for output in submission.outputs if output.url and output.digest)

    async def answer_with_outputs(
        self, store: ArtifactStore, submission: Submission, name: str, on_delivered: Callable[[], None]
    ) -> None:
        """With the submission's reply of that name. Its outputs come from the store from now on."""
        reply, account = submission.replies[name], self.caller.binding.accounts[submission.request.provider]
        self.expect_outputs(submission)
        base = self._rewrite_base_for(submission, account.profile)
        if not base or reply.inline_files or store.size(reply.body_digest) > limits.FIELDS_BYTES:
            return await self.answer_stored(store, reply, on_delivered)
        stored = await asyncio.to_thread(store.read, reply.body_digest)
        body = output_url_rewrite.rewrite_output_urls(stored, submission.outputs, base)
        return await self.answer(Reply(reply.status, dict(reply.headers), Body(body)), on_delivered)

    async def answer_stored(
        self, store: ArtifactStore, reply: StoredReply, on_delivered: Callable[[], None] = lambda: None
    ) -> None:
        with closing(body_of(store, reply)) as pieces:
            await self._write(
                (reply.status, dict(reply.headers)), size_of(store, reply), pieces, on_delivered
            )
