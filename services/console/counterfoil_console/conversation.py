"""What an agent said and did in one turn, read from that turn's logs. All of it is untrusted."""

import json
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from counterfoil.v1.run_pb2 import Turn
from counterfoil_console.files import FileCache
from counterfoil_console.json_text import laid_out

_MOST_BYTES = 256 << 10
_MOST_LINES = 100
_STREAMS: dict[str, Literal["agent", "thought"]] = {
    "agent_message_chunk": "agent",
    "agent_thought_chunk": "thought",
}


@dataclass
class Line:
    kind: Literal["prompt", "agent", "thought", "tool", "stderr"]
    # Since the turn began. None where the log has no times.
    seconds: float | None
    text: str
    status: str = ""
    # Of a tool call: its input and its output.
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Conversation:
    lines: list[Line]
    # False when its logs go on.
    whole: bool


def _part(value: object, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else laid_out(value)


def _texts(blocks: object) -> str:
    found = (
        _part(each, "text") or _part(each, "content", "text")
        for each in (blocks if isinstance(blocks, list) else [])
    )
    return "\n".join(text for text in found if isinstance(text, str))


def _follow_tool(line: Line, update: dict[str, Any]) -> None:
    line.text, line.status = (
        _spelled(update.get("title") or line.text),
        _spelled(update.get("status") or line.status),
    )
    if update.get("rawInput"):
        line.details["Input"] = _spelled(update["rawInput"])
    if output := _texts(update.get("content")) or update.get("rawOutput"):
        line.details["Output"] = _spelled(output)


def lines_of_events(log: str) -> list[Line]:
    """Of an ACP turn. A tool call and its updates make one line."""
    lines: list[Line] = []
    tools: dict[str, Line] = {}
    for text in log.split("\n"):
        try:
            event = json.loads(text)
        except (ValueError, RecursionError):
            # The line at which the log was cut. The page links the whole file.
            continue
        seconds, update = _part(event, "seconds"), _part(event, "message", "params", "update")
        kind = str(_part(update, "sessionUpdate"))
        if _part(event, "from") == "host":
            if _part(event, "message", "method") == "session/prompt":
                lines.append(Line("prompt", seconds, _texts(_part(event, "message", "params", "prompt"))))
        elif kind in _STREAMS:
            lines.append(Line(_STREAMS[kind], seconds, _texts([update])))
        elif kind in ("tool_call", "tool_call_update"):
            key = str(update.get("toolCallId"))
            if key not in tools:
                tools[key] = Line("tool", seconds, "A tool")
                lines.append(tools[key])
            _follow_tool(tools[key], update)
    return lines


def conversation_of(files: FileCache, turn: Turn) -> Conversation:
    logs = {PurePosixPath(ref.relative_path).name: ref.digest for ref in turn.files if ref.size}
    if "events.jsonl" in logs:
        log, whole = files.beginning(logs["events.jsonl"], _MOST_BYTES)
        lines = lines_of_events(log)
        return Conversation(lines[:_MOST_LINES], whole and len(lines) <= _MOST_LINES)
    kinds: dict[str, Literal["agent", "stderr"]] = {"stdout.txt": "agent", "stderr.txt": "stderr"}
    read = {name: files.beginning(logs[name], 3000) for name in kinds if name in logs}
    lines = [Line(kinds[name], None, text.strip()) for name, (text, _) in read.items()]
    return Conversation(lines, all(whole for _, whole in read.values()))
