"""Reaches the services: those embedded in a home, which it starts, or a deployment's."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import grpc

from counterfoil.artifacts.remote import RemoteArtifacts
from counterfoil.embedded.read_only import OnlyReading, is_read_only, refusal, scratch_copy
from counterfoil.embedded.supervisor import EmbeddedServices
from counterfoil.errors import Denied, Unavailable
from counterfoil.home import Home
from counterfoil.rpc.addresses import is_local
from counterfoil.rpc.channels import blocking_channel
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.credentials import Identity
from counterfoil.rpc.errors import error_of, plain_errors
from counterfoil.v1.dispatcher_pb2 import LocateRequest
from counterfoil.v1.dispatcher_pb2_grpc import DispatcherServiceStub
from counterfoil.v1.judge_pb2_grpc import JudgeServiceStub
from counterfoil.v1.ledger_pb2_grpc import LedgerServiceStub
from counterfoil.v1.names import SERVICES
from counterfoil.v1.review_pb2_grpc import ReviewServiceStub
from counterfoil.v1.submitter_pb2_grpc import SubmitterServiceStub


def _as_reached(located: Mapping[str, str], server: str) -> dict[str, str]:
    """Through a gateway or forwarded ports on this machine, all are at that host, each on its own port."""
    forwarded = is_local(server) and server not in located["dispatcher"].split(",")
    if forwarded and Identity.from_environment():
        host = server.rpartition(":")[0]
        located = {name: f"{host}:{address.rpartition(':')[2]}" for name, address in located.items()}
    given = {name: os.environ.get(f"COUNTERFOIL_{name.upper()}_ADDRESS") for name in located}
    return {name: given[name] or address for name, address in located.items()} | {"dispatcher": server}


def _locate(server: str) -> dict[str, str]:
    with blocking_channel(server, "dispatcher") as channel:
        try:
            found = DispatcherServiceStub(channel).Locate(LocateRequest(), wait_for_ready=False)
        except grpc.RpcError as error:
            if isinstance(denial := error_of(error), Denied):
                raise denial from error
            advice = (
                "If one is there, it has no TLS, or these credentials are another deployment's."
                if Identity.from_environment()
                else "If one is there and has TLS, set COUNTERFOIL_CREDENTIALS."
            )
            raise Unavailable(f"No dispatcher answers at {server} ({error.code().name}). {advice}") from error
    return _as_reached(found.addresses, server)


def _interrupter() -> Callable[[], None]:
    """Stops this command as Ctrl-C would, so that it buys nothing more that no record would keep."""
    if threading.current_thread() is not threading.main_thread():
        return lambda: None

    def interrupt() -> None:
        # A job in the background ignores SIGINT. Whatever buys has a handler for SIGTERM.
        os.kill(os.getpid(), signal.SIGTERM if callable(signal.getsignal(signal.SIGTERM)) else signal.SIGINT)

    return interrupt


@contextmanager
def connect(home: Home, server: str | None = None, needs: Sequence[str] = SERVICES) -> Iterator[Connection]:
    """Inside the block, a call that fails raises one of Counterfoil's own errors."""
    read_only = not server and is_read_only(home)
    with ExitStack() as stack, plain_errors():
        if server:
            home.create()
            addresses = _locate(server)
        else:
            # Only what may buy needs both. The submitter alone just serves files.
            if read_only and {"ledger", "submitter"} <= set(needs):
                raise refusal(home)
            served = stack.enter_context(scratch_copy(home)) if read_only else home
            addresses = stack.enter_context(EmbeddedServices(served, needs, _interrupter())).addresses
        channels = {name: stack.enter_context(blocking_channel(addresses[name], name)) for name in SERVICES}
        if read_only:
            channels = {
                name: grpc.intercept_channel(each, OnlyReading(home)) for name, each in channels.items()
            }
        yield Connection(
            home,
            addresses,
            LedgerServiceStub(channels["ledger"]),
            SubmitterServiceStub(channels["submitter"]),
            DispatcherServiceStub(channels["dispatcher"]),
            ReviewServiceStub(channels["review"]),
            RemoteArtifacts(channels["dispatcher" if "dispatcher" in needs else "submitter"]),
            JudgeServiceStub(channels["judge"]),
            channels,
        )
