"""Arize Phoenix, a real OTLP back end. It listens on every interface, so it gets a namespace of its own."""

import subprocess
import tempfile
from contextlib import contextmanager

import grpc
import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from tests.deploy.namespace import confined
from tests.support.cli import eventually
from tests.support.programs import need


class _Phoenix:
    def __init__(self, http, channel):
        self._http, self._traces, self._sent = http, TraceServiceStub(channel), 0

    def receive(self, exports):
        """The services' own OTLP requests, as a collector would pass them on."""
        for request in exports:
            self._traces.Export(request, wait_for_ready=True, timeout=60)
            self._sent += sum(
                len(scope.spans) for group in request.resource_spans for scope in group.scope_spans
            )

    def _stored(self):
        found, query = [], {"limit": 1000}
        while True:
            page = self._http.get("/v1/projects/default/spans", params=query).raise_for_status().json()
            found += page["data"]
            if not page.get("next_cursor"):
                return found
            query["cursor"] = page["next_cursor"]

    def spans(self):
        return eventually(lambda: len(found := self._stored()) >= self._sent and found)


@contextmanager
def phoenix(folder):
    env = {"HOME": folder, "PHOENIX_WORKING_DIR": folder, "PHOENIX_TELEMETRY_ENABLED": "false"}
    with tempfile.TemporaryDirectory() as sockets, (folder / "log").open("w") as log:
        forwards = [[f"{sockets}/{port}", ["127.0.0.1", port]] for port in (6006, 4317)]
        command = confined(need("bwrap"), forwards, [need("phoenix"), "serve"])
        http = httpx.Client(
            transport=httpx.HTTPTransport(uds=f"{sockets}/6006"), base_url="http://localhost", timeout=60
        )
        process = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)

        def is_up():
            assert process.poll() is None, (folder / "log").read_text()
            try:
                return http.get("/healthz").is_success
            except httpx.TransportError:
                return False

        try:
            eventually(is_up, 600)
            with grpc.insecure_channel(f"unix:{sockets}/4317") as channel:
                yield _Phoenix(http, channel)
        finally:
            process.kill()
            process.wait()
