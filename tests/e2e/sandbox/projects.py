"""Projects of one case that buys nothing, for agents that are here to misbehave."""

import json
import shutil
from pathlib import Path

from tests.support.programs import BARE_PYTHON
from tests.support.projects import Project

CASE = "no-permit"
LEVELS = ("sandbox", "keys_only")


def sandbox_project(root, practice, home, config):
    project = Project(root, practice, home)
    shutil.copytree(Path(__file__).with_name("agents"), root, dirs_exist_ok=True)
    project.only_cases(CASE)
    project.configure(**config)
    return project


def script(name, *arguments, **fields):
    return {"command": [*BARE_PYTHON, name, *arguments], **fields}


def start_run(project, *options):
    project.authorize()
    return project.start("run", project.suite, "--json", *options)


def printed(result, agent, turn=1):
    return json.loads(result.turn_file(agent, CASE, turn, "stdout.txt"))


def isolation_of(result):
    """The run's level, and the check that led to it."""
    checks = json.loads((result.path / "readiness.json").read_text())["checks"]
    (check,) = [each for each in checks if each["name"] == "isolation"]
    return json.loads((result.path / "manifest.json").read_text())["spec"]["isolation"], check


def stand_in_bwrap(project, body):
    """Puts a shell script first on the project's PATH, under bubblewrap's name."""
    project.write("stand-ins/bwrap", f"#!/bin/sh\n{body}\n")
    (project.root / "stand-ins/bwrap").chmod(0o755)
    project.env["PATH"] = f"{project.root / 'stand-ins'}:/usr/bin:/bin"


# What Ubuntu's AppArmor makes of it.
FORBIDDEN = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
