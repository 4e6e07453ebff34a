"""A failure releases a hold only if no byte left. Each is made here with real sockets on the loopback."""

import asyncio
import gzip
import socket
from contextlib import asynccontextmanager
from ipaddress import ip_network

import pytest

from counterfoil.providers.profile import builtin_profiles
from counterfoil.providers.setup import ProviderSetup, Setup
from counterfoil.v1.submitter_pb2 import Credential
from counterfoil_submitter import addresses, limits
from counterfoil_submitter.bindings import Account
from counterfoil_submitter.proxy.certificates import ProxyAuthority
from counterfoil_submitter.proxy.server import open_tunnel
from counterfoil_submitter.requests.routing import RequestTarget
from counterfoil_submitter.upstream import HttpClient, NoReply, ProviderRequest, parse_url

KEY = "sk-test-0123456789abcdef"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
SETUP = Setup(currency="USD", providers={"fal": ProviderSetup(profile=builtin_profiles()["fal"])})


@asynccontextmanager
async def server(*replies, scheme="http", tls=None):
    """Answers requests in turn, and hangs up after the last. None is no answer. Gives the requests' heads."""
    left, seen = list(replies), []

    async def serve(reader, writer):
        try:
            while True:
                seen.append(await reader.readuntil(b"\r\n\r\n"))
                reply = left.pop(0) if left else b""
                if reply is None:
                    await reader.read()
                    return
                writer.write(reply)
                if not left:
                    return
        except asyncio.IncompleteReadError:
            return
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as listening:
        yield f"{scheme}://127.0.0.1:{listening.sockets[0].getsockname()[1]}", seen


@pytest.fixture
async def client():
    made = HttpClient()
    yield made
    await made.close()


def request(upstream, method="POST"):
    account = Account("", "fal", SETUP, "", Credential(provider="fal", key=KEY, upstream=upstream))
    return ProviderRequest(account, RequestTarget(method, "fal.run", "/model"))


async def failure_of(sending):
    with pytest.raises(NoReply) as raised:
        await sending
    assert KEY not in str(raised.value)
    return raised.value


async def test_a_refused_connection_sent_nothing(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = await failure_of(client.send(request(f"http://127.0.0.1:{closed.getsockname()[1]}"), 60))
    assert not failure.sent


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_only_a_deployment_keeps_away_from_its_metadata_service(client, monkeypatch, host):
    """A server on the loopback stands in for one."""
    monkeypatch.setattr(addresses, "METADATA_NETWORKS", [ip_network("127.0.0.0/8"), ip_network("::1")])
    deployed = HttpClient(is_deployed=True)
    async with server(OK) as (url, seen):
        url = url.replace("127.0.0.1", host)
        failure = await failure_of(deployed.send(request(url), 60))
        assert (failure.sent, "metadata service" in str(failure), seen) == (False, True, [])
        with pytest.raises(PermissionError):
            await open_tunnel(deployed, host, parse_url(url).port)
        assert (await client.send(request(url), 60)).status == 200
    await deployed.close()


async def test_an_untrusted_certificate_sent_nothing(client, tmp_path):
    tls = ProxyAuthority(tmp_path / "ca.pem").context_for("127.0.0.1")
    async with server(OK, scheme="https", tls=tls) as (url, seen):
        failure = await failure_of(client.send(request(url), 60))
    assert (failure.sent, seen, "certificate" in str(failure)) == (False, [], True)


async def test_a_handshake_that_never_ends_sent_nothing(client, monkeypatch):
    monkeypatch.setattr(limits, "CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failure = await failure_of(client.send(request(f"https://127.0.0.1:{silent.getsockname()[1]}"), 60))
    assert (failure.sent, "timed out" in str(failure)) == (False, True)


async def test_a_tunnel_that_the_companys_proxy_refuses_sent_nothing(client, monkeypatch):
    async with server(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n") as (proxy, seen):
        monkeypatch.setattr(client, "proxy_for", lambda _: proxy)
        failure = await failure_of(client.send(request(proxy.replace("http", "https")), 60))
    assert (failure.sent, [head.split()[0] for head in seen]) == (False, [b"CONNECT"])


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize(
    ("reply", "why"), [(b"", "dropped"), (OK[:-1], "cut short"), (b"nonsense\r\n\r\n", "not valid HTTP")]
)
async def test_a_failure_on_a_kept_connection_may_have_bought_and_is_not_sent_again(
    client, method, reply, why
):
    async with server(OK, reply) as (url, seen):
        await client.send(request(url, method), 60)
        failure = await failure_of(client.send(request(url, method), 60))
    assert (failure.sent, len(seen), why in str(failure)) == (True, 2, True)


@pytest.mark.parametrize("timeouts", [(0.05, None), (60, 0.05)])
async def test_a_provider_that_stays_silent_may_have_sold(client, timeouts):
    async def read():
        async with client.stream(request(url), *timeouts):
            pass

    async with server(None) as (url, _):
        failure = await failure_of(read())
    assert (failure.sent, str(failure)) == (True, "the connection timed out")


async def test_a_compressed_reply_is_read_without_the_key(client):
    body = gzip.compress(f"bad key {KEY}".encode())
    head = f"HTTP/1.1 401 No\r\nContent-Encoding: gzip\r\nX-Key: {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    async with server(head.encode() + body) as (url, seen):
        reply = await client.send(request(url), 60)
    assert KEY.encode() in seen[0]
    assert (reply.body.read(0, 100), reply.headers) == (b"bad key [key removed]", {"x-key": "[key removed]"})


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("https://cdn.example/a%2Fb%7E?sig=x%3Ay%2B&b=%7e+c", None),
        ("https://cdn.example//a//b.png", None),
        ("https://user:pass@CDN.example:443/a/../é b#top", "https://cdn.example/%C3%A9%20b"),
        ("http://[::1]:8080", "http://[::1]:8080/"),
    ],
)
def test_a_signed_link_is_sent_as_it_was_given(given, sent):
    assert str(parse_url(given)) == (sent or given)
