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
from counterfoil.serving.process import ServiceParts, run_service
from counterfoil.serving.settings import Settings
from counterfoil.v1.artifacts_pb2_grpc import add_ArtifactServiceServicer_to_server
from counterfoil.v1.lookup_pb2_grpc import add_LookupServiceServicer_to_server
from counterfoil.v1.submitter_pb2_grpc import add_SubmitterServiceServicer_to_server
from counterfoil_submitter import fault_points
from counterfoil_submitter.background import Background
from counterfoil_submitter.bindings import Bindings
from counterfoil_submitter.ledger_client import LedgerClient
from counterfoil_submitter.ledger_position import SeenPosition
from counterfoil_submitter.liveness import SenderLiveness
from counterfoil_submitter.lookup.service import LookupService, TaskSearch
from counterfoil_submitter.model_calls.handler import ModelCallHandler
from counterfoil_submitter.operator_keys import OperatorKeys
from counterfoil_submitter.proxy.certificates import ProxyAuthority
from counterfoil_submitter.proxy.gateway import Gateway, Handler
from counterfoil_submitter.proxy.relay import Relay, Visits
from counterfoil_submitter.proxy.server import Proxy, listen
from counterfoil_submitter.proxy.sessions import Sessions
from counterfoil_submitter.proxy.uploads import UploadHandler
from counterfoil_submitter.purchases.handler import PurchaseHandler
from counterfoil_submitter.purchases.poller import Poller, PollerDeps
from counterfoil_submitter.purchases.retries import RetryDetector
from counterfoil_submitter.purchases.sender import Sender
from counterfoil_submitter.purchases.spool import Spool
from counterfoil_submitter.purchases.tasks import TaskHandler
from counterfoil_submitter.requests.routing import RouteAction
from counterfoil_submitter.service import SubmitterService
from counterfoil_submitter.upstream import HttpClient

_OPEN_FILES = 10_240


def _prepare_process(settings: Settings) -> None:
    fault_points.arm_from_environment()
    # Large bodies wait here. The system's own folder for them may be memory.
    tempfile.tempdir = str(settings.state)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _authority(settings: Settings) -> ProxyAuthority:
    """Replicas have the same one, since an agent's next connection may come to any of them."""
    return ProxyAuthority(
        Path(settings.credentials, PROXY_CA_FILE) if settings.credentials else settings.state / "ca.pem"
    )


def _gateway(settings: Settings, sender: Sender, poller: Poller, retries: RetryDetector) -> Gateway:
    ledger, store = sender.ledger, sender.store
    relay = Relay(sender.http, Visits(ledger, settings.peers.values()))
    uploads = UploadHandler(ledger, store, sender.http)
    tasks = TaskHandler(ledger, store, poller, relay, retries.caller_polls)
    models = ModelCallHandler(sender)
    handlers: dict[RouteAction, Handler] = {
        RouteAction.BUY: PurchaseHandler(ledger, store, sender, poller, retries, models.model_part).buy,
        RouteAction.MODEL_CALL: models.call,
        RouteAction.STATUS: tasks.status_or_result,
        RouteAction.STATUS_STREAM: tasks.stream,
        RouteAction.RESULT: tasks.status_or_result,
        RouteAction.CANCEL: tasks.cancel_or_delete,
        RouteAction.DELETE: tasks.cancel_or_delete,
        RouteAction.UPLOAD: uploads.upload,
        RouteAction.FREE: relay.to_provider,
    }
    return Gateway(ledger, store, Sessions(ledger, sender.bindings), uploads, relay, handlers)


@asynccontextmanager
async def build(settings: Settings, server: grpc.aio.Server) -> AsyncIterator[ServiceParts]:
    if "ledger" not in settings.peers:
        raise InputError(
            "COUNTERFOIL_LEDGER_ADDRESS is not set. The submitter sends nothing without a ledger."
        )
    _prepare_process(settings)
    operator = OperatorKeys.read(Path(settings.providers)) if settings.providers else None
    store, background = settings.store(), Background()
    http = HttpClient(is_deployed=bool(settings.credentials))
    bindings = Bindings(settings.peers.get("submitter", "") if settings.credentials else "", operator)
    async with async_channel(settings.peers["ledger"], "ledger") as channel:
        with listen(settings.proxy, settings.state / "proxy-port") as listener:
            ledger = LedgerClient(channel, SeenPosition(settings.state / "ledger-position"))
            spool = Spool(settings.state / "spool", ledger, bindings.notify_all)
            poller = Poller(
                PollerDeps(ledger, spool, http, store, bindings),
                background,
                spool.sender_id if bindings.replicas else "",
            )
            folders = (settings.state, settings.artifacts)
            sender = Sender(ledger, spool, http, store, bindings, background, folders)
            liveness = SenderLiveness(sender, poller)
            retries = RetryDetector(sender, poller, settings.peers.get("submitter", ""))
            gateway = _gateway(settings, sender, poller, retries)
            proxy = Proxy(listener, _authority(settings), gateway, http)
            add_SubmitterServiceServicer_to_server(
                SubmitterService(liveness, proxy, gateway.sessions, store, retries), server
            )
            add_ArtifactServiceServicer_to_server(ArtifactService(store), server)
            add_LookupServiceServicer_to_server(
                LookupService(TaskSearch(ledger, http, store), bindings), server
            )
            loops = [ledger.run, proxy.run, liveness.send_heartbeats, liveness.recover_forever]

            async def drain() -> None:
                if bindings.replicas:
                    await proxy.stop_accepting()
                await liveness.drain()

            try:
                yield ServiceParts(["SubmitterService", "ArtifactService"], loops, liveness.busy, drain)
            finally:
                await background.cancel()
                await retries.close()
                await http.close()


if __name__ == "__main__":
    run_service("submitter", build)
