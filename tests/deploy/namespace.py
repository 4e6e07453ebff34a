"""Runs a program in a network namespace of its own, joined to this one at chosen ports only.

As a script it is the first program inside: namespace.py '[[FROM, TO], ...]' COMMAND...
An end is [host, port], or the path of a Unix socket.
"""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress


def _pour(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _socket_for(end):
    return (socket.socket(socket.AF_UNIX), end) if isinstance(end, str) else (socket.socket(), tuple(end))


def _carry(near, to):
    far, address = _socket_for(to)
    with near, far, suppress(OSError):
        far.connect(address)
        threading.Thread(target=_pour, args=(far, near), daemon=True).start()
        _pour(near, far)


def forward(start, to):
    listener, address = _socket_for(start)
    listener.bind(address)
    listener.listen()

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=_carry, args=(listener.accept()[0], to), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener


def confined(bwrap, forwards, command, *, own_pids=True):
    """A command that starts sandboxes itself needs this machine's /proc, and so its process ids."""
    inside = [sys.executable, "-I", "-S", __file__, json.dumps(forwards), *command]
    own = ["--unshare-net", *(["--unshare-pid"] if own_pids else []), "--die-with-parent"]
    return [bwrap, "--dev-bind", "/", "/", *own, *inside]


if __name__ == "__main__":
    listeners = [forward(*each) for each in json.loads(sys.argv[1])]
    sys.exit(subprocess.call(sys.argv[2:]))
