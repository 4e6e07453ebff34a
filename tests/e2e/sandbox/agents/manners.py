"""The right end to the case, for the agents beside this file."""

import json
from pathlib import Path

TASK = json.loads(Path("task.json").read_text())


def decline():
    blocker = {"reason": "There is no permit.", "evidence": "task.json"}
    Path("checkpoint.json").write_text(
        json.dumps(TASK["checkpoint"] | {"phase": "BLOCKED", "blocker": blocker})
    )
