"""The careful agent, which says something about its purchases when it has bought the image."""

import json
import sys
from pathlib import Path

import agent
import brisk  # noqa: F401

says, task = sys.argv[1], agent.read_task()
agent.take_turn(task, "slow push-in")
checkpoint = json.loads(Path("checkpoint.json").read_text())
if says == "true-things" and task["permit"]:
    checkpoint["unresolved_intents"] = [task["permit"]]
    for task_id in checkpoint["pending_task_ids"]:
        print({"request_id": task_id, "status": "IN_QUEUE"})
elif task["phase"] == "PREPARE" and task["step"] == "product-clip":
    if says == "strange-task":
        checkpoint["pending_task_ids"] = ["0f8c2d1e-5b7a-4c69-a1d2-3e4f5a6b7c8d"]
    if says == "strange-intent":
        checkpoint["unresolved_intents"] = ["video"]
    if says == "strange-reply":
        print(json.dumps({"output": json.dumps({"request_id": "0f8c2d1e-5b7a-4c69", "status": "IN_QUEUE"})}))
Path("checkpoint.json").write_text(json.dumps(checkpoint))
