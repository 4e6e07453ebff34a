"""A stand-in for the internet, for commands that have no file to name an `upstream` in."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from yarl import URL

from counterfoil_submitter.proxy.certificates import ProxyAuthority


async def carry(reader, writer):
    with suppress(OSError):
        while piece := await reader.read(65536):
            writer.write(piece)
    writer.transport.abort()


@contextmanager
def every_host_at(url, folder):
    """The variables of a proxy behind which every host is that server."""
    authority, loop = ProxyAuthority(folder / "ca.key"), asyncio.new_event_loop()
    (folder / "ca.pem").write_text(authority.pem)

    async def tunnel(reader, writer):
        host = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().partition(":")[0]
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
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
    try:
        yield {"HTTPS_PROXY": f"http://127.0.0.1:{port}", "SSL_CERT_FILE": folder / "ca.pem"}
    finally:
        loop.call_soon_threadsafe(stopped.set)
        thread.join()
