"""The proxy's socket. It answers CONNECT, ends TLS for intercepted hosts, and tunnels to the others."""

import asyncio
import base64
import logging
import socket
import ssl
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakSet

from aiohttp import web
from yarl import URL

from counterfoil.artifacts.durable import write_durably
from counterfoil.errors import CounterfoilError, Unavailable
from counterfoil_submitter import limits
from counterfoil_submitter.background import Background
from counterfoil_submitter.proxy.calls import Tunnel, token_in
from counterfoil_submitter.proxy.certificates import ProxyAuthority
from counterfoil_submitter.proxy.gateway import Gateway
from counterfoil_submitter.refusals import Refused
from counterfoil_submitter.requests.bodies import PIECE_BYTES
from counterfoil_submitter.requests.routing import is_intercepted, may_reach, normalized_host
from counterfoil_submitter.upstream import HttpClient

log = logging.getLogger(__name__)

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def _connect_through_proxy(proxy: URL, authority: str, http: HttpClient) -> Stream:
    secure = proxy.scheme == "https"
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=http.trust if secure else None)
    try:
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        if proxy.user:
            secret = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
            lines.append(f"Proxy-Authorization: Basic {secret}")
        writer.write("\r\n".join([*lines, "", ""]).encode())
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
            raise ConnectionRefusedError("the company's proxy refused it")
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def open_tunnel(http: HttpClient, host: str, port: int) -> Stream:
    """Raises OSError."""
    url = URL.build(scheme="https", host=host, port=port)
    async with asyncio.timeout(limits.CONNECT_SECONDS):
        if not (proxy := http.proxy_for(url)):
            return await asyncio.open_connection(sock=await http.connect(host, port))
        try:
            return await _connect_through_proxy(
                URL(proxy), f"{f'[{host}]' if ':' in host else host}:{port}", http
            )
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            raise ConnectionResetError("the company's proxy gave no answer") from None


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Either side may hang up at any moment; the other learns of it from the close.
    with suppress(OSError):
        while piece := await reader.read(PIECE_BYTES):
            writer.write(piece)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()


async def splice(client: socket.socket, far: Stream) -> None:
    try:
        near = await asyncio.open_connection(sock=client)
        try:
            await asyncio.gather(_pipe(near[0], far[1]), _pipe(far[0], near[1]))
        finally:
            near[1].close()
    finally:
        far[1].close()


# The HTTP server's own complaints quote the request, which can hold a token or a key.
_disabled_logger = logging.getLogger("counterfoil_submitter.http")
_disabled_logger.disabled = True

_HEAD_BYTES = 16 * limits.KIB
_HANDSHAKE_TIMEOUT_SECONDS = 60.0
_TLS_HANDSHAKE = b"\x16"
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


def listen(setting: str, remembered: Path) -> socket.socket:
    """With no setting, the port of the last start, so that running programs find the proxy again."""
    host, _, port = setting.rpartition(":")
    if setting:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=1024)
        except (OSError, ValueError, OverflowError) as error:
            raise Unavailable(f"The proxy cannot listen on {setting}: {error}.") from None
    with suppress(OSError, ValueError):
        return socket.create_server(("127.0.0.1", int(remembered.read_text())), backlog=1024)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    write_durably(remembered, str(listener.getsockname()[1]).encode())
    return listener


async def _peek(client: socket.socket, size: int) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(client)
    return client.recv(size, socket.MSG_PEEK)


async def _read_head(client: socket.socket) -> list[str]:
    """Takes the head's bytes and no more, since TLS may follow at once."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        ahead = await _peek(client, _HEAD_BYTES)
        if not ahead or len(head) > _HEAD_BYTES:
            raise ConnectionAbortedError
        end = (head + ahead).find(b"\r\n\r\n")
        head += client.recv(len(ahead) if end < 0 else end + 4 - len(head))
    return head.decode("latin-1").split("\r\n")


def _reject(client: socket.socket, status: str, *headers: str) -> None:
    client.send(
        "\r\n".join(
            [f"HTTP/1.1 {status}", *headers, "Content-Length: 0", "Connection: close", "", ""]
        ).encode()
    )


class Proxy:
    def __init__(
        self, listener: socket.socket, authority: ProxyAuthority, gateway: Gateway, http: HttpClient
    ) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._gateway = gateway
        self._http = http
        self._connections = Background()
        self._servers: WeakSet[web.Server] = WeakSet()
        self.authority = authority
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    async def _accept(self) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError as error:
                log.warning("The proxy cannot accept a connection: %s", error)
                await asyncio.sleep(0.5)
            else:
                self._connections.start(self._serve(client))

    async def run(self) -> None:
        self._accepting = self._connections.start(self._accept())
        try:
            await asyncio.Future()
        finally:
            await self._connections.cancel()

    async def stop_accepting(self) -> None:
        """New connections then go to another replica. Those that are open are served for a while yet."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        await self._connections.until(
            lambda: not any(each.connections for each in self._servers), limits.SHUTDOWN_SECONDS
        )

    async def _serve(self, client: socket.socket) -> None:
        # A caller that hangs up, stays silent or does not trust the CA has its own error to show.
        with client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
                first = await _peek(client, 1)
                # No other method that is served begins with this letter.
                head = await _read_head(client) if first == b"C" else None
            tls = self._own_tls(client) if first == _TLS_HANDSHAKE else None
            await (self._connect(client, head) if head else self._serve_http(client, None, tls))

    def _own_tls(self, client: socket.socket) -> ssl.SSLContext:
        """For a link that leads straight here, by this address or by a name."""

        def answer_to_name(connection: ssl.SSLObject, name: str | None, _: object) -> None:
            if name:
                connection.context = self.authority.context_for(name)

        context = self.authority.context_for(client.getsockname()[0])
        context.sni_callback = answer_to_name
        return context

    async def _serve_http(
        self, client: socket.socket, tunnel: Tunnel | None, tls: ssl.SSLContext | None
    ) -> None:
        server = web.Server(
            partial(self._gateway.handle, tunnel),
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_disabled_logger,
            max_line_size=4 * _HEAD_BYTES,
        )
        own = socket.socket(fileno=client.detach())
        self._servers.add(server)
        await asyncio.get_running_loop().connect_accepted_socket(server, own, ssl=tls)

    async def _may_tunnel(self, token: str, host: str) -> bool:
        try:
            caller = await self._gateway.sessions.caller(token)
            if is_intercepted(caller.binding, host) or not may_reach(caller.session, host):
                return False
            self._gateway.relay.visits.admit(caller.session, host, "CONNECT")
        except (Refused, CounterfoilError):
            # It is told why inside the tunnel: an SDK takes a refused CONNECT for a reason to retry.
            return False
        return True

    async def _connect(self, client: socket.socket, head: list[str]) -> None:
        headers = {name.lower(): value for name, _, value in (line.partition(":") for line in head[1:])}
        if not (token := token_in(headers.get("proxy-authorization", ""))):
            return _reject(
                client, "407 Proxy Authentication Required", 'Proxy-Authenticate: Basic realm="counterfoil"'
            )
        try:
            _, authority, _ = head[0].split(" ")
            host, (name, _, port) = normalized_host(authority), authority.lower().rpartition(":")
            name, number = name.strip("[]"), int(port)
        except (ValueError, Refused):
            return _reject(client, "400 Bad Request")
        if await self._may_tunnel(token, host):
            try:
                far = await open_tunnel(self._http, name, number)
            except (OSError, ValueError):
                return _reject(client, "502 Bad Gateway")
            client.send(_ESTABLISHED)
            return await splice(socket.socket(fileno=client.detach()), far)
        client.send(_ESTABLISHED)
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
            secure = await _peek(client, 1) == _TLS_HANDSHAKE
        tls = self.authority.context_for(name.rstrip(".")) if secure else None
        return await self._serve_http(client, Tunnel(token, host, "https" if secure else "http"), tls)
