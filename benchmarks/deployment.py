"""Served services as processes of our own, each started again whenever it dies."""

import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import grpc

from benchmarks.support import COUNTERFOIL, own_environment
from scripts.local_servers import free_port

SERVICES = ("dispatcher", "ledger", "submitter", "review", "judge")
_START_SECONDS = 120


class Deployment:
    """`address_for` gives the address by which the others reach a service's port.

    `detached` services each have a session, as a home's do. On a busy machine Linux shares the processor
    among sessions, so that would be unfair to a peer.
    """

    def __init__(
        self,
        folder: Path,
        database: str | None,
        environment: Mapping[str, str] | None = None,
        address_for: Callable[[str, int], str] = lambda _, port: f"127.0.0.1:{port}",
        *,
        detached: bool = False,
    ) -> None:
        self.folder, self.home = folder, folder / "home"
        self.store = self.home / "artifacts"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._ports = {name: free_port() for name in SERVICES}
        self._addresses = {name: address_for(name, port) for name, port in self._ports.items()}
        self._database = ["--database", database] if database else []
        self._environment = own_environment() | dict(environment or {})
        self._detached = detached
        self._closing = threading.Event()
        self._starting = threading.Lock()
        self._supervisors = [threading.Thread(target=self._supervise, args=(name,)) for name in SERVICES]
        self.flags = ["--home", str(folder / "client"), "--server", self._addresses["dispatcher"]]

    def _supervise(self, name: str) -> None:
        own = ["--home", str(self.home), "--listen", f"127.0.0.1:{self._ports[name]}", *self._database]
        peers = [f"--peer={peer}={address}" for peer, address in self._addresses.items()]
        with (self.folder / f"{name}.log").open("ab") as log:
            while True:
                with self._starting:
                    if self._closing.is_set():
                        return
                    self.processes[name] = subprocess.Popen(
                        [COUNTERFOIL, "serve", name, *own, *peers],
                        env=self._environment,
                        stdout=log,
                        stderr=log,
                        start_new_session=self._detached,
                    )
                self.processes[name].wait()
                self._closing.wait(0.1)

    def await_serving(self) -> None:
        for port in self._ports.values():
            options = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_http_proxy", 0)]
            with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
                grpc.channel_ready_future(channel).result(_START_SECONDS)

    @contextmanager
    def without(self, name: str) -> Iterator[None]:
        with self._starting:
            self.processes[name].terminate()
            self.processes[name].wait()
            yield
        self.await_serving()

    def command(self, arguments: Sequence[Any]) -> list[str]:
        """The flags go before a `--`, if there is one."""
        words = [*map(str, arguments)]
        end = words.index("--") if "--" in words else len(words)
        return [str(COUNTERFOIL), *words[:end], *self.flags, *words[end:]]

    def __enter__(self) -> Self:
        for supervisor in self._supervisors:
            supervisor.start()
        try:
            self.await_serving()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._closing.set()
        for process in self.processes.values():
            with suppress(ProcessLookupError):
                process.kill()
        for supervisor in self._supervisors:
            supervisor.join()
