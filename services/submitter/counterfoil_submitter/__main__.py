"""The submitter as a process."""

import resource
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import grpc

from counterfoil.errors import InputError
from counterfoil.rpc.channels import async_channel
from counterfoil.rpc.credentials import PROXY_CA_FILE
from counterfoil.serving.artifact_service import ArtifactService
from counterfoil.serving.process import Hosted, run_service
from counterfoil.serving.settings import Settings
from counterfoil.v1.artifacts_pb2_grpc import add_ArtifactServiceServicer_to_server
from counterfoil.v1.lookup_pb2_grpc import add_LookupServiceServicer_to_server
from counterfoil.v1.submitter_pb2_grpc import add_SubmitterServiceServicer_to_server
from counterfoil_submitter import fault_points
from counterfoil_submitter.background import Background
from counterfoil_submitter.bindings import Bindings
from counterfoil_submitter.heartbeat import Presence
from counterfoil_submitter.ledger_client import Ledger
from counterfoil_submitter.lookup.service import LookupService, Search
from counterfoil_submitter.model_calls.handler import Meter
from counterfoil_submitter.proxy.certificates import Authority
from counterfoil_submitter.proxy.gateway import Gateway, Handler
from counterfoil_submitter.proxy.relay import Relay, Visits
from counterfoil_submitter.proxy.server import Proxy, listen
from counterfoil_submitter.proxy.sessions import Sessions
from counterfoil_submitter.proxy.uploads import Uploads
from counterfoil_submitter.purchases.handler import Purchases
from counterfoil_submitter.purchases.poller import Means, Watcher
from counterfoil_submitter.purchases.retries import Retries
from counterfoil_submitter.purchases.sender import Sender
from counterfoil_submitter.purchases.spool import Spool
from counterfoil_submitter.purchases.tasks import Tasks
from counterfoil_submitter.requests.routing import Action
from counterfoil_submitter.service import SubmitterService
from counterfoil_submitter.upstream import Network

_OPEN_FILES = 10_240


def _prepare_process(settings: Settings) -> None:
    fault_points.arm_from_environment()
    # Large bodies wait here. The system's own folder for them may be memory.
    tempfile.tempdir = str(settings.state)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _authority(settings: Settings) -> Authority:
    """Replicas have the same one, since an agent's next connection may come to any of them."""
    return Authority(
        Path(settings.credentials, PROXY_CA_FILE) if settings.credentials else settings.state / "ca.pem"
    )


def _gateway(settings: Settings, sender: Sender, watcher: Watcher, retries: Retries) -> Gateway:
    ledger, store = sender.ledger, sender.store
    relay, uploads = (
        Relay(sender.network, Visits(ledger, settings.peers.values())),
        Uploads(ledger, store, sender.network),
    )
    tasks = Tasks(ledger, store, watcher, relay, retries.followers)
    handlers: dict[Action, Handler] = {
        Action.BUY: Purchases(ledger, store, sender, watcher, retries).buy,
        Action.ASK_MODEL: Meter(sender).call,
        Action.STATUS: tasks.ask,
        Action.STATUS_STREAM: tasks.stream,
        Action.RESULT: tasks.ask,
        Action.CANCEL: tasks.change,
        Action.DELETE: tasks.change,
        Action.UPLOAD: uploads.upload,
        Action.FREE: relay.to_provider,
    }
    return Gateway(ledger, store, Sessions(ledger, sender.bindings), uploads, relay, handlers)


@asynccontextmanager
async def build(settings: Settings, server: grpc.aio.Server) -> AsyncIterator[Hosted]:
    if "ledger" not in settings.peers:
        raise InputError(
            "COUNTERFOIL_LEDGER_ADDRESS is not set. The submitter sends nothing without a ledger."
        )
    _prepare_process(settings)
    store, network, bindings, background = (
        settings.store(),
        Network(),
        Bindings(settings.peers.get("submitter", "") if settings.credentials else ""),
        Background(),
    )
    async with async_channel(settings.peers["ledger"], "ledger") as channel:
        with listen(settings.proxy, settings.state / "proxy-port") as listener:
            ledger = Ledger(channel)
            spool = Spool(settings.state / "spool", ledger, bindings.notify_all)
            watcher = Watcher(Means(ledger, spool, network, store, bindings), background)
            folders = (settings.state, settings.artifacts)
            sender = Sender(ledger, spool, network, store, bindings, background, folders)
            presence = Presence(sender, watcher)
            retries = Retries(sender, watcher, settings.peers.get("submitter", ""))
            gateway = _gateway(settings, sender, watcher, retries)
            proxy = Proxy(listener, _authority(settings), gateway, network)
            add_SubmitterServiceServicer_to_server(
                SubmitterService(presence, proxy, gateway.sessions, store, retries), server
            )
            add_ArtifactServiceServicer_to_server(ArtifactService(store), server)
            add_LookupServiceServicer_to_server(
                LookupService(Search(ledger, network, store), bindings), server
            )
            loops = [ledger.run, proxy.run, presence.beat, presence.take_over]

            async def drain() -> None:
                if bindings.replicas:
                    await proxy.stop_accepting()
                await presence.drain()

            try:
                yield Hosted(["SubmitterService", "ArtifactService"], loops, presence.busy, drain)
            finally:
                await background.cancel()
                await retries.close()
                await network.close()


if __name__ == "__main__":
    run_service("submitter", build)
