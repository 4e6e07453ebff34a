"""Projects whose cases ask a question and buy nothing."""

import json
import shutil
from pathlib import Path

from tests.support.model_servers import MODEL_KEY
from tests.support.programs import BARE_PYTHON
from tests.support.projects import Project

AGENTS = Path(__file__).with_name("agents")
SKILL = Path(__file__).with_name("skills") / "product-ads"
DICTIONARY = {"dictionary": {"command": ["$PYTHON", "dictionary.py"], "env": {"EDITION": "third"}}}


def scripted(manner, **fields):
    return {"acp": [*BARE_PYTHON, "scripted.py", manner], **fields}


def questions(root, practice, home, *cases, **suite):
    """The cases are one workflow, and so one conversation."""
    project = Project(root, practice, home)
    shutil.copytree(AGENTS, root, dirs_exist_ok=True)
    for case in cases:
        project.write(
            f"cases/{case}/case.yaml", {"prompt": {"text": f"Say {case}."}, "deliver": ["answer.md"]}
        )
        check = {"layer": "content", "bucket": "diagnosis", "check": {"file": {"path": "answer.md"}}}
        project.write(f"cases/{case}/judge.yaml", {"assertions": [{"id": f"{case}.answered", **check}]})
        project.write(f"cases/{case}/expected.md", "It writes an answer.")
    project.only_cases(*cases, workflows={"talk": list(cases)}, attempts=1, **suite)
    return project


def add_model(project, model):
    project.configure(providers=project.read("counterfoil.yaml")["providers"] | {"lab": model.provider})
    project.env["MODEL_KEY"] = MODEL_KEY
    shutil.copytree(SKILL, project.root / SKILL.name)


def events(result, agent, case, turn=1):
    return [json.loads(line) for line in result.turn_file(agent, case, turn, "events.jsonl").splitlines()]


def outline(lines):
    """Each event in a word or two."""
    words = []
    for event in lines:
        message = event.get("message", {})
        update = message.get("params", {}).get("update", {}).get("sessionUpdate")
        other = next((word for word in ("result", "error", "replayed") if word in message | event), None)
        words.append(f"{event['from']} {update or message.get('method') or other}")
    return words
