"""What a driver has to tell of a turn."""

import re
from dataclasses import dataclass, field

from counterfoil.v1 import run_pb2

# For each log of one turn.
MAX_OUTPUT_BYTES = 8 << 20
_LAST_BYTES = 4000
# The line after the frames of a Python traceback, or the one before those of a JavaScript error.
_ERROR_LINE = re.compile(rb'^  File ".*\n(?:  .*\n)*(\S.*)|^(\w*Error\b.*)\n +at ', re.MULTILINE)


@dataclass
class Transcript:
    ending: run_pb2.Ending.ValueType = run_pb2.ENDING_COMPLETED
    detail: str = ""
    # By file name. stdout.txt is the agent's answer.
    logs: dict[str, bytearray] = field(default_factory=dict)
    # The agent's own name for its conversation, if it has one.
    agent_session_id: str = ""
    # What the agent says of itself.
    agent_version: str = ""
    # Of a command that ended by itself.
    exit_status: int | None = None


def last_error_line(stderr: bytes | bytearray) -> str:
    """The line that says why a program died. Libraries and Node print more after it."""
    tail = bytes(stderr[-_LAST_BYTES:]).strip()
    errors: list[bytes] = [python or node for python, node in _ERROR_LINE.findall(tail)]
    line = errors[-1] if errors else tail.rpartition(b"\n")[2]
    return line[:300].decode(errors="replace")
