"""The canary itself, which runs inside a sandbox: it reads what to try, and prints what it could do."""

import json
import os
import socket
import sys
from pathlib import Path


def _can_read(path: str) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return bool(file.read(1))
    except OSError:
        return False


def _greeting(port: int) -> str | None:
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            return connection.recv(100).decode()
    except OSError:
        return None


def main() -> None:
    request = json.load(sys.stdin)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    found = {
        "read": [path for path in request["files"] if _can_read(path)],
        "greetings": [_greeting(port) for port in request["ports"]],
        "writable": [path for path in request["files"] if os.access(path, os.W_OK) and Path(path).is_file()],
        "namespaces": {name: str(Path("/proc/self/ns", name).readlink()) for name in request["namespaces"]},
        "capabilities": int(status["CapEff"], 16) | int(status["CapPrm"], 16),
    }
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
