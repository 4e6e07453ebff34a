"""Buys from the practice provider through a real ledger and submitter, and upsets them.

They run in a home of their own, which is then removed, so the user's books never hear of it.
"""

import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from counterfoil.artifacts.trees import Folder
from counterfoil.connect import connect
from counterfoil.formats.config import parse_config
from counterfoil.guard.job import Terms, start
from counterfoil.guard.providers import Guarded
from counterfoil.home import Home
from counterfoil.identity import canonical_json
from counterfoil.project.binding import Binding, Providers
from counterfoil.project.provider_setup import resolve_setup
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.ledger_pb2 import Filter, GuardPolicy

_CONFIG = b"""
providers:
  practice:
    profile: openai
    command: [$PYTHON, -m, counterfoil_practice.provider]
    prices: [{model: "*", kind: image, each: "0.04"}]
"""
_PRICE_MICROS = 40_000
# The budget is for the three purchases that come first, and for two of those that race.
_BEFORE_RACE, _RACERS, _WINNERS = 3, 6, 2
_SECONDS = 120


class Broken(Exception):
    """Says what should have held."""


@dataclass(frozen=True)
class _Stage:
    connection: Connection
    http: httpx.Client
    url: httpx.URL
    provider_url: str
    seen: list[str]

    def expect(self, holds: bool, promise: str) -> None:
        if not holds:
            raise Broken(promise)
        self.seen.append(promise)

    def steer(self, method: str, path: str, body: object = None) -> Any:
        return (
            self.http.request(method, f"{self.provider_url}/_practice/{path}", json=body)
            .raise_for_status()
            .json()
        )

    def buy(self, prompt: str, retries: int = 0) -> int:
        headers = {"x-stainless-retry-count": str(retries)}
        return self.http.post(self.url, json=_order(prompt), headers=headers).status_code

    @contextmanager
    def buying_and_leaving(self, prompt: str) -> Iterator[None]:
        """The caller hangs up at the end of the block, with no reply."""
        body = canonical_json(_order(prompt))
        head = f"POST {self.url.path} HTTP/1.1\r\nHost: {self.url.netloc.decode()}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection((self.url.host, self.url.port or 80)) as caller:
            caller.sendall(head.encode() + body)
            yield

    def submissions(self) -> list[pb.Submission]:
        return list(ledger.submissions(self.connection, Filter()))

    def sold(self) -> int:
        return len(self.steer("GET", "bill"))


def _order(prompt: str) -> dict[str, str]:
    return {"model": "gpt-image-1", "prompt": prompt, "size": "256x256"}


def _outlive_a_kill(stage: _Stage) -> None:
    stage.expect(stage.buy("plain") == 200, "a purchase is answered")
    stage.steer("POST", "faults", {"body_contains": "held", "action": "hold", "times": 1})
    with stage.buying_and_leaving("held"):
        stage.steer("GET", "wait?on=create&count=2")
        os.kill(int(stage.connection.home.lock("ledger.alive").read_text()), signal.SIGKILL)
        # The call waits for the ledger that is started in its place.
        found = stage.submissions()
    stage.expect(
        bool(found) and found[0].charge_micros == _PRICE_MICROS, "a receipt outlives a killed ledger"
    )
    held = [each.held_micros for each in found[1:]]
    stage.expect(held == [_PRICE_MICROS], "a hold is on disk by the time that the provider has the request")
    stage.steer("POST", "release")
    answered = stage.buy("held", retries=1) == 200
    stage.expect(
        answered and stage.sold() == 2, "a caller that hung up gets its purchase, which is bought once"
    )


def _lose_a_reply(stage: _Stage) -> None:
    stage.steer("POST", "faults", {"body_contains": "dropped", "action": "drop", "times": 1})
    stage.buy("dropped")
    last = stage.submissions()[-1]
    unknown = last.state == pb.SUBMISSION_STATE_UNKNOWN and last.held_micros == _PRICE_MICROS
    stage.expect(unknown, "a purchase whose reply is lost is UNKNOWN and keeps its hold")
    stage.expect(stage.buy("dropped") == 403 and stage.sold() == _BEFORE_RACE, "it is not sent again")


def _race(stage: _Stage) -> None:
    with ThreadPoolExecutor(_RACERS) as racers:
        won = list(racers.map(stage.buy, (f"racer {number}" for number in range(_RACERS)))).count(200)
    kept = won == _WINNERS and stage.sold() == _BEFORE_RACE + _WINNERS
    stage.expect(kept, f"of {_RACERS} purchases at once, with money for {_WINNERS}, {_WINNERS} are bought")


def rehearse(folder: Path, seen: list[str]) -> None:
    """Raises Broken. `seen` gets each promise that held."""
    config = parse_config(_CONFIG)
    terms = Terms("rehearsal", (_BEFORE_RACE + _WINNERS) * _PRICE_MICROS, None, GuardPolicy())
    folder.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        connect(Home(Path(scratch)), needs=("ledger", "submitter")) as connection,
        httpx.Client(trust_env=False, timeout=_SECONDS) as http,
    ):
        providers = Providers(config.value.providers, resolve_setup(config, Folder(folder)), Path(scratch))
        binding = Binding(connection, seen.append, None)
        with binding.credentials(providers, {}) as keys, binding.attached(providers.setup, keys):
            job = start(connection, binding, Guarded(providers, {}, {}, _SECONDS), terms)
            url = httpx.URL(f"{job.access.direct_url}/api.openai.com/v1/images/generations")
            stage = _Stage(connection, http, url, keys[0].upstream, seen)
            for act in (_outlive_a_kill, _lose_a_reply, _race):
                act(stage)
            job.end()
