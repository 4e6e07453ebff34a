import asyncio
import sys
import threading
from contextlib import suppress

import pytest
from yarl import URL

from counterfoil_submitter.proxy.certificates import ProxyAuthority
from tests.support.cli import counterfoil
from tests.support.purchasing import REAL_KEY


async def carry(reader, writer):
    with suppress(OSError):
        while piece := await reader.read(65536):
            writer.write(piece)
    writer.transport.abort()


@pytest.fixture
def internet(project, tmp_path):
    """The variables of a proxy behind which every host is the practice provider."""
    authority, loop = ProxyAuthority(tmp_path / "ca.key"), asyncio.new_event_loop()
    (tmp_path / "ca.pem").write_text(authority.pem)

    async def tunnel(reader, writer):
        host = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().partition(":")[0]
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(project.practice.url).port)
        context = authority.context_for(host)
        writer.transport.pause_reading()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(context)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    async def serve():
        async with server:
            await stopped.wait()

    server, stopped = loop.run_until_complete(asyncio.start_server(tunnel, "127.0.0.1")), asyncio.Event()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    (thread := threading.Thread(target=run)).start()
    port = server.sockets[0].getsockname()[1]
    yield {"HTTPS_PROXY": f"http://127.0.0.1:{port}", "SSL_CERT_FILE": tmp_path / "ca.pem"}
    loop.call_soon_threadsafe(stopped.set)
    thread.join()


def test_a_guarded_script_gets_its_lost_image_without_paying_again(project, internet, tmp_path):
    here = {"cwd": tmp_path, "env": internet | {"COUNTERFOIL_HOME": tmp_path / "home", "FAL_KEY": REAL_KEY}}
    program = "import fal_client; print(fal_client.subscribe('fal-ai/flux/dev', {'prompt': 'a kite'}))"
    guard = ("guard", "--budget", "1", "--price", "0.04", "--", sys.executable, "-c", program)
    project.practice.fault(action="drop", times=1)
    counterfoil(*guard, expect=1, **here)

    [finding] = project.cli("reconcile", "--json", expect=3, **here).json["submissions"]
    project.follow(finding["candidates"][0]["command"], **here)

    assert "fal.media" in counterfoil(*guard, **here).stdout
    assert len(project.practice.bill()) == 1
