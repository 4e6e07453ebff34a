"""A gRPC server and its port: with TLS and known callers, or else for this machine alone."""

from pathlib import Path

import grpc

from counterfoil.errors import Unavailable
from counterfoil.rpc.channels import KEEPALIVE, MAX_MESSAGE_BYTES
from counterfoil.rpc.credentials import TLS_FILE, read_credential
from counterfoil.rpc.errors import Admit, StatusInterceptor


def new_server(admit: Admit | None) -> grpc.aio.Server:
    options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)]
    return grpc.aio.server(
        interceptors=[StatusInterceptor(admit)], options=[*options, *(KEEPALIVE if admit else ())]
    )


async def listen(server: grpc.aio.Server, address: str, credentials: str) -> None:
    """With TLS, given a folder of credentials."""
    try:
        if credentials:
            both = read_credential(Path(credentials, TLS_FILE))
            server.add_secure_port(address, grpc.ssl_server_credentials([(both, both)]))
        else:
            server.add_insecure_port(address)
    except RuntimeError as error:
        also = f", or is {Path(credentials, TLS_FILE)} damaged" if credentials else ""
        raise Unavailable(f"The service cannot listen on {address}. Is it in use{also}?") from error
    await server.start()
