"""Projects for end-to-end tests: the starter project, buying from a practice provider that demands a key."""

import json
import shutil
from pathlib import Path

import yaml

from counterfoil.identity import random_id
from counterfoil.project.templates import copy_project
from tests.support import cli
from tests.support.paths import SUPPORT
from tests.support.programs import BARE_PYTHON

AGENTS = SUPPORT / "staged_agents"
REAL_KEY = "sk-real-8c1f0e5b7a2d4c69"


class Project:
    """Its suite and agents have names of their own, so that several projects can share a home."""

    def __init__(self, root, practice, home=None, *, server=None):
        self.root, self.practice = root, practice
        self.home = home or root / ".counterfoil"
        self.flags = ["--home", self.home, *(["--server", server] if server else [])]
        self.env = {"OPENAI_API_KEY": practice.key, "FAL_KEY": practice.key}
        self.suite = random_id("suite")
        copy_project("starter", root)
        (root / "suites/starter.yaml").rename(root / f"suites/{self.suite}.yaml")
        shutil.copytree(AGENTS, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        self.shrink_images("studio-image")
        config = self.read("counterfoil.yaml")
        for provider in config["providers"].values():
            del provider["command"]
            provider["upstream"] = practice.url
        self.write("counterfoil.yaml", config)

    def read(self, path):
        return yaml.safe_load((self.root / path).read_text())

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        text = (
            content
            if isinstance(content, str)
            else yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        )
        (self.root / path).write_text(text)

    def shrink_images(self, case):
        """A small image is much quicker to draw, pass on and look at."""
        for path in (self.root / "cases" / case).glob("*.yaml"):
            path.write_text(path.read_text().replace("1024", "256"))

    def configure(self, **fields):
        self.write("counterfoil.yaml", self.read("counterfoil.yaml") | fields)

    def shape_suite(self, **fields):
        path = f"suites/{self.suite}.yaml"
        self.write(path, self.read(path) | fields)

    def only_cases(self, *cases, **fields):
        self.write(f"suites/{self.suite}.yaml", {"format": 1, "version": "1", "cases": list(cases), **fields})

    def use_flaws(self, *flaws):
        """One agent for each flaw of agents/flawed.py, named after it."""
        self.configure(agents={flaw: {"command": [*BARE_PYTHON, "flawed.py", flaw]} for flaw in flaws})

    def use_brisk_agents(self, *names):
        self.configure(agents={name: {"command": [*BARE_PYTHON, "brisk.py"]} for name in names})

    def start(self, *arguments, **options):
        return cli.start(*arguments, *self.flags, cwd=self.root, env=self.env, **options)

    def __call__(self, *arguments, expect=0):
        return cli.finish(self.start(*arguments), expect)

    def authorize(self, *options, total=50):
        return self("authorize", self.suite, "--total", total, *options)

    def run(self, *options, expect=0):
        self.authorize()
        return Result(self("run", self.suite, "--json", *options, expect=expect).json)

    def again(self, command, parent, *options, expect=0):
        return Result(self(command, parent.run_id, "--json", *options, expect=expect).json)

    def decide(self, *arguments):
        self.write("note.txt", "Agreed at the weekly meeting.")
        return self("decide", *arguments, "--evidence", "note.txt", "--json").json["decision"]

    def submissions(self, *options):
        return self("ledger", "list", "--json", *options).json


class Result:
    """A run's JSON, and its folder."""

    def __init__(self, summary):
        self.summary, self.run_id, self.path = summary, summary["run_id"], Path(summary["path"])

    def trial(self, agent, case, repetition=1):
        wanted = (agent, case, repetition)
        return next(
            t for t in self.summary["trials"] if (t["agent_id"], t["case_id"], t["repetition"]) == wanted
        )

    def statuses(self, agent, case):
        return {each["id"]: each["status"] for each in self.trial(agent, case)["assertions"]}

    def outcome(self, agent, case):
        trial = self.trial(agent, case)
        return trial["verdict"], trial["primary_failure_code"], trial["owner"]

    def bundle(self, agent, repetition=1):
        return json.loads((self.path / f"trials/{agent}/{repetition}/bundle.json").read_text())

    def record(self, agent, case, repetition=1):
        return next(trial for trial in self.bundle(agent, repetition)["trials"] if trial["case_id"] == case)

    def turn_file(self, agent, case, turn, name, repetition=1):
        return (self.path / f"trials/{agent}/{repetition}/{case}/turns/{turn:02d}/{name}").read_text()

    def task(self, agent, case, turn, repetition=1):
        return json.loads(self.turn_file(agent, case, turn, "task.json", repetition))

    def item(self, agent, case):
        (only,) = self.record(agent, case)["items"]
        return only

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    def refusals(self, agent):
        return [each["reason"].removeprefix("REFUSAL_REASON_") for each in self.bundle(agent)["refusals"]]
