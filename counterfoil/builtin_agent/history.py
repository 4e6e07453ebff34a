"""The model's system prompt, and the conversation that is kept in the agent's home."""

import json
import re
import secrets
from pathlib import Path
from typing import Self

from counterfoil.builtin_agent.settings import Json

_INSTRUCTIONS = (
    "You are an agent that works in a folder, the workspace, through tools. Nobody can answer questions. "
    "Do what the message asks, then reply without calling a tool: that reply is your answer."
)
_SKILLS = "These skills are in the workspace. Read a skill's file before you do what it covers."


def _skill_line(path: Path, workspace: Path) -> str:
    with path.open(errors="replace") as file:
        # The value may go on over indented lines, as in any YAML front matter.
        found = re.search(r"^description:[ >|-]*(.*(?:\n[ \t]+.*)*)", file.read(8_000), re.MULTILINE)
    return f"- {path.relative_to(workspace)}" + (f": {' '.join(found[1].split())[:1024]}" if found else "")


def instructions(workspace: Path) -> Json:
    skills = [_skill_line(path, workspace) for path in sorted(workspace.glob("skills/*/SKILL.md"))]
    lines = [_INSTRUCTIONS, "", _SKILLS, *skills] if skills else [_INSTRUCTIONS]
    return {"role": "system", "content": "\n".join(lines)}


class History:
    def __init__(self, session_id: str, messages: list[Json]) -> None:
        self.session_id, self.messages = session_id, messages

    @staticmethod
    def _file(session_id: str) -> Path:
        return Path.home() / ".counterfoil-agent" / f"{session_id}.jsonl"

    @classmethod
    def begin(cls) -> Self:
        history = cls(f"conversation_{secrets.token_hex(8)}", [])
        history.add()
        return history

    @classmethod
    def find(cls, session_id: str) -> Self | None:
        if not session_id.isidentifier() or not cls._file(session_id).is_file():
            return None
        return cls(session_id, [json.loads(line) for line in cls._file(session_id).read_bytes().splitlines()])

    def add(self, *messages: Json) -> None:
        path = self._file(self.session_id)
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(json.dumps(message, ensure_ascii=False) + "\n" for message in messages)
        self.messages += messages
