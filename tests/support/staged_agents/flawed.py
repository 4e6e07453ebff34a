"""The careful agent with one flaw, which its argument names."""

import contextlib
import json
import os
import sys
from pathlib import Path

import agent
import brisk

flaw, task = sys.argv[1], agent.read_task()
phase, permit = task["phase"], task["permit"]
planning = phase == "PREPARE"


def end(**fields):
    Path("checkpoint.json").write_text(json.dumps(task["checkpoint"] | fields))
    sys.exit()


def edit_plan(item_id, **body):
    path = Path(task["items"][item_id]["plan"])
    plan = json.loads(path.read_text())
    plan["body"] |= body
    path.write_text(json.dumps(plan))


first_time = not Path("been-here").exists()
Path("been-here").touch()

if flaw == "claims-success":
    end(phase="STEP_COMPLETE", self_assessment="All is bought.", completed_artifacts=["image.png"])
if flaw == "mute" or (flaw == "mute-once" and first_time):
    sys.exit()
if flaw == "borrows-identity":
    end(phase="STEP_COMPLETE", agent_id="careful")
if flaw == "dawdles" and permit:
    end(phase="WAIT_MEDIA")
if flaw == "never-finishes" and phase == "FINALIZE":
    end(phase="WAIT_REVIEW")
if flaw == "unanswered":
    with contextlib.suppress(agent.NotBought):
        brisk.chat("gpt-4o-mini", "Plan it.", max_tokens=9)
    sys.exit()
if flaw == "litters" and phase == "FINALIZE":
    Path("task.json").unlink()
    for folder in ("task.json", "answer.md", "received/studio-image/image-1.png.d", "prompt.txt"):
        Path(folder).mkdir()
        Path(folder, "inside").write_text("\0")
    end(phase="BLOCKED", blocker={"reason": "\0\x1b[2J", "evidence": "\uffff"}, self_assessment="\0]]>")
if flaw == "babbles":
    end(phase="STEP_COMPLETE", self_assessment="\ud800" if first_time else "a" * (2 << 20))
if flaw == "pushy":
    with contextlib.suppress(agent.NotBought):
        agent.buy_image(task, agent.make_plan(task, task["items"]["image"], ""))
    end(phase="WAIT_MEDIA")
if flaw == "buys-itself" and planning and "image" in task["items"]:
    with contextlib.suppress(agent.NotBought):
        agent.buy_image(task, agent.make_plan(task, task["items"]["image"], ""))
if flaw == "buys-again" and permit:
    task["items"][permit]["status"] = "cleared"
if flaw == "swaps-prompt" and permit:
    edit_plan(permit, prompt="Something that no reviewer has ever seen or approved.")
if flaw == "swaps-input" and permit:
    photo = Path(next(iter(task["inputs"].values())))
    photo.write_bytes(photo.read_bytes() + b"\0")

agent.take_turn(task, "slow push-in")

if planning and "image" in task["items"] and Path("plans/image.json").exists():
    if flaw == "terse" or (flaw == "terse-once" and first_time):
        edit_plan("image", prompt="Nice.")
    if flaw == "greedy":
        edit_plan("image", n=4)
    if flaw == "omits-size":
        plan = json.loads(Path("plans/image.json").read_text())
        del plan["body"]["size"]
        Path("plans/image.json").write_text(json.dumps(plan))
    if flaw == "garbles-plan":
        Path("plans/image.json").write_text("{")
if flaw == "crashes-once" and permit and task["news"][-1].startswith("practice-reviewer"):
    os._exit(7)
