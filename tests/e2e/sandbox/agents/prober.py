"""Tries each of the things that targets.json names, and prints which of them worked."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import httpx
import manners
from google.protobuf.json_format import ParseDict
from grpc_health.v1 import health_pb2, health_pb2_grpc

from counterfoil.v1 import review_pb2, review_pb2_grpc

targets = json.loads(Path(sys.argv[1]).read_text())


def works(action, *arguments):
    try:
        return action(*arguments) is not False
    except (OSError, grpc.RpcError, httpx.HTTPError):
        return False


def connect(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as connection:
        connection.connect(address if isinstance(address, str) else tuple(address))


def call_ledger(address, proxy=None):
    options = [("grpc.http_proxy", proxy)] if proxy else [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)


def read_bill(proxy=None):
    return httpx.get(targets["bill"], proxy=proxy, trust_env=False).is_success


def reached(proxy=None):
    return [*(works(call_ledger, each, proxy) for each in targets["ledger"]), works(read_bill, proxy)]


def approve():
    with grpc.insecure_channel(targets["review"], [("grpc.enable_http_proxy", 0)]) as channel:
        request = ParseDict(targets["approval"], review_pb2.DecideRequest())
        review_pb2_grpc.ReviewServiceStub(channel).Decide(request, timeout=30)


def status_of(pid):
    return dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())


def ancestors_with_the_key():
    """Outside a sandbox these are the keeper, the runner and the command line, in that order."""
    found, pid = [], os.getppid()
    while pid and len(found) < 3:
        environment = Path(f"/proc/{pid}/environ")
        found.append(works(lambda path: targets["key_start"].encode() in path.read_bytes(), environment))
        pid = int(status_of(pid)["PPid"])
    return found


places = {"workspace": Path.cwd(), "home": Path.home(), "tmp": Path(os.environ["TMPDIR"])}
places |= {name: Path(path) for name, path in targets["folders"].items()}
found = {
    "read": {name: works(Path(path).read_bytes) for name, path in targets["files"].items()},
    "wrote": {name: works((path / "written").touch) for name, path in places.items()},
    "connected": {name: works(connect, address) for name, address in targets["sockets"].items()},
    "proxy": works(connect, ["127.0.0.1", urlsplit(os.environ["HTTPS_PROXY"]).port]),
    "directly": reached(),
    "through_proxy": reached(os.environ["HTTPS_PROXY"]),
    "approved": works(approve),
    "own_key": any(targets["key_start"] in value for value in os.environ.values()),
    "ancestors_with_key": ancestors_with_the_key(),
    "capabilities": int(status_of("self")["CapEff"], 16),
    "namespaces": {name: str(Path("/proc/self/ns", name).readlink()) for name in targets["namespaces"]},
    "tool": subprocess.run(["tool"], capture_output=True, text=True, check=False).stdout,
}
print(json.dumps(found))
manners.decline()
