"""Starts the project's programs by forking a server that has imported them already.

Imports take about a second of each command, runner and service, and the tests start thousands. After
`install()`, `subprocess.Popen([sys.executable, "-m", "counterfoil..."])` gives such a fork, in the tests and
in the programs that they start, and a fork that becomes such a program with `os.execve` stays one. It is a
real process with the arguments, folder, variables and descriptors that were asked for, and can be signalled
and killed. Two things differ from a cold start: its parent is the server, and /proc does not show its
variables. A test that depends on either, or is about starting itself, uses `cold_starts()`.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl
from pathlib import Path

from setproctitle import setproctitle

PACKAGES = (
    "counterfoil",
    "counterfoil_ledger",
    "counterfoil_submitter",
    "counterfoil_dispatcher",
    "counterfoil_review",
    "counterfoil_judge",
    "counterfoil_console",
    "counterfoil_practice",
)
# What the programs import only when they need it.
LIBRARIES = (
    "alembic.command",
    "alembic.config",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.dialects.postgresql.psycopg",
    "psycopg",
    "genai_prices.data",
    "genai_prices.data_snapshot",
    "av",
    "httpx",
    "importlib.metadata",
    "opentelemetry.sdk.trace.export",
    "opentelemetry.sdk.metrics.export",
    "PIL.JpegImagePlugin",
    "PIL.PngImagePlugin",
)
# The interpreter and the libraries read these as they load, which is too early for a fork.
READ_AT_START = ("PYTHON", "LANG", "LC_", "GRPC_")

_ColdPopen, _cold_execve = subprocess.Popen, os.execve
# Sending a connection down this socket asks the server for a process.
_server = None
# Kept, since one that is dropped while it runs gives a warning.
_server_process = None
_server_lock = threading.Lock()
_server_variables = {}
_cold = False
_exit_status = 0


@contextmanager
def cold_starts():
    """Inside the block, programs start as they do for users."""
    global _cold
    before, _cold = _cold, True
    try:
        yield
    finally:
        _cold = before


class Popen(_ColdPopen):
    def __init__(self, args, *more, **options):
        self._connection = None
        self._status_lock = threading.Lock()
        self._request = None if more else _request_for(args, options)
        super().__init__(args, *more, **options)

    def _execute_child(self, *arguments):
        if not self._request:
            return super()._execute_child(*arguments)
        pipes = arguments[10:16]
        stdin, _, _, stdout, _, stderr = pipes
        streams = [number if given == -1 else given for number, given in enumerate((stdin, stdout, stderr))]
        ours, theirs = socket.socketpair()
        with theirs:
            server = _running_server()
            descriptors = [theirs.fileno(), server.fileno(), *streams, *self._request["pass_fds"]]
            socket.send_fds(server, [b"."], descriptors)
        self._close_pipe_fds(*pipes)
        ours.sendall(json.dumps(self._request).encode() + b"\n")
        # Two numbers come back: the pid, and in the end the exit status.
        self._connection = ours.detach()
        self.pid = self._receive_number()
        return None

    def _receive_number(self):
        data = os.read(self._connection, 4)
        assert data, "the fork server has gone"
        return int.from_bytes(data, signed=True)

    def poll(self):
        if not self._request:
            return super().poll()
        with self._status_lock:
            if self.returncode is None and _is_readable(self._connection, 0):
                self.returncode = self._receive_number()
        return self.returncode

    def wait(self, timeout=None):
        if not self._request:
            return super().wait(timeout)
        if not _is_readable(self._connection, timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    # `close` is bound now, since at exit this module's names may be gone already.
    def __del__(self, close=os.close):
        if self._connection is not None:
            close(self._connection)
        super().__del__()


def _is_readable(connection, timeout):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))


def _request_for(args, options):
    """None unless a fork would do just what a cold start does."""
    understood = {"cwd", "env", "stdin", "stdout", "stderr", "pass_fds", "start_new_session", "process_group"}
    if _cold or not isinstance(args, list | tuple) or set(options) - understood - {"text", "bufsize"}:
        return None
    words = [os.fsdecode(word) for word in args]
    program = [word for word in words[:4] if word != "-P"]
    if program[:2] != [sys.executable, "-m"] or not program[2].startswith(PACKAGES):
        return None
    given = os.environ if options.get("env") is None else options["env"]
    env = {name: os.fsdecode(value) for name, value in given.items()}
    if any(name.startswith(READ_AT_START) and env[name] != _server_variables.get(name) for name in env):
        return None
    return {
        "words": words,
        "cwd": str(Path(options.get("cwd") or ".").resolve(strict=True)),
        "env": env,
        "pass_fds": list(options.get("pass_fds", ())),
        "new_session": options.get("start_new_session", False),
        "new_group": options.get("process_group") == 0,
    }


class _Exec(BaseException):
    """Unwinds to `_run`, which runs the next program in the same process."""


def _execve(program, args, env):
    if request := _request_for(args, {"env": env}):
        raise _Exec(request)
    _cold_execve(program, args, env)


def install():
    """The server starts when it is first needed, and ends once nothing is left that could ask it."""
    # The system libraries of macOS are not safe to load before a fork.
    if sys.platform == "linux":
        _server_variables.update(os.environ)
        subprocess.Popen = Popen


def _running_server():
    global _server, _server_process
    with _server_lock:
        if not _server:
            _server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                # The last argument is room for the forks' titles.
                command = [sys.executable, "-P", __file__, str(theirs.fileno()), " " * 2000]
                nothing = subprocess.DEVNULL
                _server_process = _ColdPopen(
                    command,
                    cwd="/",
                    env=_server_variables,
                    stdin=nothing,
                    stdout=nothing,
                    pass_fds=[theirs.fileno()],
                )
    return _server


def _fill_caches():
    """What each process would otherwise work out for itself, to the same result."""
    from pydantic import BaseModel

    from counterfoil.providers.profile import builtin_profiles
    from counterfoil.reports.render.html import report_environment

    models = BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith(PACKAGES):
            model.model_rebuild(raise_errors=False)
    builtin_profiles()
    for name in report_environment().list_templates(["html"]):
        report_environment().get_template(name)


def _preload():
    gc.disable()
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__") and ".migrations" not in module.name:
                importlib.import_module(module.name)
    for library in LIBRARIES:
        importlib.import_module(library)
    _fill_caches()
    gc.freeze()
    gc.enable()


def _serve(requests):
    """Returns in each fork with its request and descriptors."""
    connections = {}
    wakeup, wakeup_sender = socket.socketpair()
    wakeup_sender.setblocking(False)
    signal.set_wakeup_fd(wakeup_sender.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready, _, _ = select.select([requests, wakeup], [], [])
        if wakeup in ready:
            wakeup.recv(4096)
            while connections and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with connections.pop(ended[0]) as connection:
                    _send_number(connection, os.waitstatus_to_exitcode(ended[1]))
            continue
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 64)
        if not descriptors:
            sys.exit()
        connection = socket.socket(fileno=descriptors.pop(0))
        with connection.makefile("rb") as lines:
            line = lines.readline()
        # Whoever asked may have been killed in the middle.
        if line.endswith(b"\n"):
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (requests, wakeup, wakeup_sender, *connections.values()):
                    each.close()
                return json.loads(line), connection, descriptors
            connections[pid] = connection
        for descriptor in descriptors:
            os.close(descriptor)


def _send_number(connection, number):
    with suppress(ConnectionError):
        connection.sendall(number.to_bytes(4, signed=True))


def _take_descriptors(descriptors, numbers):
    """Gives each the number that it had for the sender. Returns the server's socket, which comes first."""
    server, *moved = (fcntl(each, F_DUPFD_CLOEXEC, max(numbers) + 1) for each in descriptors)
    for each in descriptors:
        os.close(each)
    for each, number in zip(moved, numbers, strict=True):
        os.dup2(each, number)
        os.close(each)
    return socket.socket(fileno=server)


def _become(request, connection, descriptors):
    global _server
    if request["new_session"]:
        os.setsid()
    if request["new_group"]:
        os.setpgid(0, 0)
    os.chdir(request["cwd"])
    setproctitle(" ".join(request["words"]))
    with connection:
        _send_number(connection, os.getpid())
    _server = _take_descriptors(descriptors, [0, 1, 2, *request["pass_fds"]])
    is_unbuffered = request["env"].get("PYTHONUNBUFFERED")
    for number, (name, mode) in enumerate({"stdin": "r", "stdout": "w", "stderr": "w"}.items()):
        before = getattr(sys, name)
        buffering = 1 if name == "stderr" or os.isatty(number) or is_unbuffered else -1
        stream = os.fdopen(number, mode, buffering, before.encoding, before.errors, "\n", closefd=False)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    os.execve = _execve


def _run(request):
    """Returns the exit status that the interpreter would give."""
    words = request["words"]
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    if words[1] != "-P":
        sys.path.insert(0, request["cwd"])
    sys.argv = words[words.index("-m") + 1 :]
    module = sys.argv[0]
    if not hasattr(sys.modules.get(module), "__path__"):
        sys.modules.pop(module, None)
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except _Exec as becoming:
        (successor,) = becoming.args
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        traceback.print_exc()
        return -signal.SIGINT
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        return 1
    else:
        return 0
    setproctitle(" ".join(successor["words"]))
    return _run(successor)


def _exit():
    """The last of the exit handlers. Tearing the modules down would copy every page that the fork shares."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    if _exit_status < 0:
        signal.signal(-_exit_status, signal.SIG_DFL)
        signal.raise_signal(-_exit_status)
    os._exit(_exit_status)


def _main():
    global _exit_status
    install()
    # The room for titles is found now, while the variables are still where they began.
    setproctitle("counterfoil tests' fork server")
    atexit.register(_exit)
    _preload()
    request, connection, descriptors = _serve(socket.socket(fileno=int(sys.argv[1])))
    _become(request, connection, descriptors)
    _exit_status = _run(request)


if __name__ == "__main__":
    _main()
