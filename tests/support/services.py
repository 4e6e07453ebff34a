"""One service as a real process."""

import os
import subprocess
import sys
from dataclasses import replace

import grpc

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.rpc.channels import blocking_channel
from counterfoil.serving.settings import Settings
from scripts.local_servers import free_port


class ServiceProcess:
    """Services given the same folder share its artifact store."""

    def __init__(self, name, folder, *, env=None, **settings):
        self.name = name
        self.env = env or {}
        self.address = f"127.0.0.1:{free_port()}"
        self.store = ArtifactStore(folder / "artifacts")
        self.log = folder / f"{name}-{self.address.rpartition(':')[2]}.log"
        defaults = Settings(
            self.address, f"sqlite:///{folder / name}.db", folder / "artifacts", folder / name
        )
        self.settings = replace(defaults, **settings)
        self.channel = blocking_channel(self.address)
        self.process = None

    def launch(self):
        """Starts it without waiting, so that several can start side by side."""
        env = os.environ | self.settings.to_environment() | self.env
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", f"counterfoil_{self.name}"]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        return self

    def wait(self):
        with blocking_channel(self.address) as channel:
            ready = grpc.channel_ready_future(channel)
            while True:
                try:
                    ready.result(timeout=0.5)
                    return self
                except grpc.FutureTimeoutError:
                    assert self.process.poll() is None, self.log.read_text()

    def start(self):
        return self.launch().wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.channel.close()
        self.kill()
