"""A project whose providers all lead to the practice provider, and the ways to run `guard` in it."""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from counterfoil.connect import connect
from counterfoil.home import Home
from counterfoil.rpc import ledger
from counterfoil.rpc.connection import Connection
from counterfoil.v1.ledger_pb2 import Filter
from tests.support import cli

PROGRAMS = Path(__file__).parent / "programs"
KEY = "sk-real-0123456789abcdef"
KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "fal": "FAL_KEY",
    "replicate": "REPLICATE_API_TOKEN",
    "ark": "ARK_API_KEY",
    "dashscope": "DASHSCOPE_API_KEY",
}
KEYS = dict.fromkeys(KEY_VARIABLES.values(), KEY)
# Reads what to buy from its standard input.
BUYER = [sys.executable, PROGRAMS / "buyer.py"]


def configure(folder, providers, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "counterfoil.yaml").write_text(yaml.safe_dump({"providers": providers, **settings}))
    return folder


def fresh(word="a lake"):
    """A prompt that no other test has bought."""
    return f"{word} {secrets.token_hex(4)}"


def curl(prompt, url="https://fal.run/fal-ai/flux/dev", key="$FAL_KEY", **fields):
    """A line of shell that buys an image, and prints the reply on a line."""
    body = json.dumps({"prompt": prompt, "image_size": {"width": 16, "height": 16}, **fields})
    headers = f'-H "Authorization: Key {key}" -H "Content-Type: application/json"'
    return f"curl -sS -w '\\n' {headers} -d '{body}' {url}"


def report_of(finished):
    return json.loads(finished.stderr.splitlines()[-1])


def replies_of(finished):
    return [json.loads(line) for line in finished.stdout.splitlines() if line]


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@dataclass
class Conversation:
    """A guarded program that answers each line of JSON with one."""

    process: subprocess.Popen

    def send(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(self, **order):
        self.send(**order)
        return self.hear()


@dataclass
class GuardProject:
    folder: Path
    connection: Connection
    started: list

    @property
    def home(self):
        return self.connection.home.root

    def start(self, command, *flags, budget="5", price="0.04", env=None, **options):
        """`command` is a line of shell, or a list of words. It runs in a process group of its own."""
        words = ["sh", "-c", command] if isinstance(command, str) else command
        money = ["--budget", budget, *(["--price", price] if price else [])]
        options = {"cwd": self.folder, "start_new_session": True} | options
        variables = KEYS | {"COUNTERFOIL_HOME": self.home} | (env or {})
        self.started.append(cli.start("guard", *money, *flags, "--", *words, env=variables, **options))
        return self.started[-1]

    def guard(self, command, *flags, expect=0, **options):
        return cli.finish(self.start(command, *flags, **options), expect)

    def talk(self, command, *flags, **options):
        return Conversation(self.start(command, *flags, stdin=subprocess.PIPE, **options))

    def submissions(self, job):
        return list(ledger.submissions(self.connection, Filter(run_id=job)))


@contextmanager
def opened(folder, provider):
    """Its services stay up from one command to the next, and nothing outlives it."""
    configure(folder, {name: {"profile": name, "upstream": provider.url} for name in KEY_VARIABLES})
    home, started = Home(folder / ".counterfoil"), []
    try:
        with connect(home, needs=("ledger", "submitter")) as connection:
            yield GuardProject(folder, connection, started)
    finally:
        for process in started:
            if process.poll() is None:
                kill_group(process)
                process.wait()
        for name in ("submitter", "ledger"):
            with suppress(psutil.NoSuchProcess):
                cli.service_process(home.root, name).kill()
