"""An agent's three streams as a transport of messages: bounded, checked and recorded."""

import asyncio
import json
from collections.abc import Callable

from counterfoil.runner.acp.events import EventLog, Json, encoded
from counterfoil.runner.transcripts import MAX_OUTPUT_BYTES
from counterfoil.v1 import run_pb2 as pb

_READ_BYTES = 1 << 16
_MESSAGE_START = b'{"jsonrpc"'


class Fault(Exception):
    """What ends a turn before the agent has finished it."""

    def __init__(self, ending: pb.Ending.ValueType, detail: str) -> None:
        super().__init__(detail)
        self.ending = ending


def _flood() -> Fault:
    return Fault(pb.ENDING_AGENT_OUTPUT_LIMIT, f"the agent printed more than {MAX_OUTPUT_BYTES >> 20} MiB")


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    if "method" in value:
        return isinstance(value["method"], str)
    return "id" in value and ("result" in value or isinstance(value.get("error"), dict))


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Wire:
    """The library's own transport would drop what is not JSON unrecorded, and read a line of any length."""

    def __init__(self, process: asyncio.subprocess.Process, on_message: Callable[[Json], None]) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        assert process.stderr is not None
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._on_message = on_message
        self._inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        # The id of a `session/load` that has not been answered, and how much it has replayed.
        self._loading: int | None = None
        self._replayed = 0
        self.events = EventLog()
        self.errors = bytearray()
        self.last_noise = ""
        self.fault: Fault | None = None

    async def send(self, message: Json) -> None:
        """It never waits for an agent that does not read: the limit on events bounds the buffer."""
        if message.get("method") == "session/load":
            self._loading = message["id"]
        self.events.add("host", message)
        # If the agent has gone, the end of its output says so.
        if not self._stdin.is_closing():
            self._stdin.write(encoded(message) + b"\n")

    async def receive(self) -> Json | None:
        return await self._inbox.get()

    async def close(self) -> None:
        self._stdin.close()

    async def read_errors(self) -> None:
        while chunk := await self._stderr.read(_READ_BYTES):
            room = MAX_OUTPUT_BYTES - len(self.errors)
            self.errors += chunk[:room]
            if len(chunk) > room:
                self._break(_flood())
                return

    async def read_messages(self) -> None:
        line = bytearray()
        while chunk := await self._stdout.read(_READ_BYTES):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                self._take(line + end)
                line.clear()
            line += rest
            if self.events.size + len(line) > MAX_OUTPUT_BYTES:
                self._break(_flood())
                return
        if line:
            self._take_last(line)
        self._inbox.put_nowait(None)

    def _break(self, fault: Fault) -> None:
        self.fault = self.fault or fault
        self._inbox.put_nowait(None)

    def _take_last(self, line: bytearray) -> None:
        """A message that was cut short tells of an agent that died, not of one that talks nonsense."""
        fault = self.fault
        self._take(line)
        if line.startswith(b"{"):
            self.fault = fault

    def _take(self, line: bytearray) -> None:
        # A spinner or a prompt may have left its line unfinished.
        if not line.startswith(b"{") and (start := line.find(_MESSAGE_START)) > 0:
            self._pass_over(line[:start])
            line = line[start:]
        if not line.strip():
            return
        try:
            message = json.loads(line, parse_constant=_no_constant)
            if not _is_message(message):
                raise ValueError("not JSON-RPC")
            is_history = self._is_history(message)
            if not is_history:
                self.events.add("agent", message)
        except (ValueError, RecursionError):
            self._pass_over(line)
            # It was meant as a message, and whoever waits for that would wait in vain.
            if line.startswith(_MESSAGE_START):
                self._break(Fault(pb.ENDING_ACP_ERROR, f"the agent sent a broken message: {self.last_noise}"))
            return
        if self.events.size > MAX_OUTPUT_BYTES:
            self._break(_flood())
        elif not is_history:
            self._on_message(message)
            # Notifications need no reply, and the library would start a task and a span for each.
            if "id" in message:
                self._inbox.put_nowait(message)

    def _pass_over(self, noise: bytearray) -> None:
        """Banners and logs belong on standard error, and many agents print them here."""
        if noise.strip():
            self.last_noise = noise.decode(errors="replace")
            self.events.note("agent", unreadable=self.last_noise)

    def _is_history(self, message: Json) -> bool:
        """What `session/load` replays was kept with the turns in which it happened."""
        if self._loading is None:
            return False
        if message.get("method") == "session/update":
            self._replayed += 1
            return True
        if "method" not in message and message["id"] == self._loading:
            self.events.note("agent", replayed=self._replayed)
            self._loading = None
        return False
