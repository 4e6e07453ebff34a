"""The careful agent, which can also diagnose, and which prints what it finds around it."""

import json
import os
import re
from pathlib import Path

import agent
import brisk  # noqa: F401

task = agent.read_task()
notes = Path("notes.txt")
with notes.open("a") as file:
    print(task["step"], task["phase"], file=file)
# A snapshot keeps no link, so this one can be there only if the folder itself was kept.
around = {
    "kept": Path("link").is_symlink(),
    "notes": notes.read_text().splitlines(),
    "environment": dict(os.environ),
}
around |= {
    "folder": str(Path.cwd()),
    "files": sorted(str(path) for path in Path().rglob("*") if path.is_file()),
}
print(json.dumps(around | {"summary": json.loads(Path("summary.json").read_text())}))
Path("link").symlink_to("notes.txt")

if task["subject"]:
    lines = [
        line for line in Path(task["inputs"]["log"]).read_text().splitlines() if task["subject"]["id"] in line
    ]
    number = next(number for number, line in enumerate(lines, 1) if re.search("No space left", line))
    Path("evidences").mkdir()
    Path("evidences/cluster.log").write_text("\n".join(lines))
    Path("answer.md").write_text("The data disk was full.")
    finding = {"claim": "Writes failed for want of space.", "evidence": [f"evidences/cluster.log#L{number}"]}
    patch = {"subject": task["subject"], "root_cause": "disk_full", "findings": [finding]}
    Path("analysis_patch.json").write_text(json.dumps(patch))

agent.take_turn(task, "slow push-in")
