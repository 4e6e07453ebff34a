"""Evaluation files for tests, and their agents."""

import shutil

import yaml

from tests.support import cli
from tests.support.paths import SUPPORT
from tests.support.programs import BARE_PYTHON
from tests.support.projects import Result

AGENTS = SUPPORT / "open_agents"
IMAGE_MODEL = "gpt-image-2.6-flare"
VIDEO_MODEL = "fal-ai/kling-video/v2.5-turbo/pro/image-to-video"
# A small picture is much quicker to draw, pass on and look at.
GENERATE = {"generate": IMAGE_MODEL, "provider": "openai", "params": {"size": "256x256"}}


def painter(*arguments):
    return {"command": [*BARE_PYTHON, "painter.py", *arguments]}


def providers_at(url):
    return {
        "openai": {"upstream": url, "prices": [{"model": IMAGE_MODEL, "kind": "image", "each": "0.04"}]},
        "fal": {"upstream": url, "prices": [{"model": VIDEO_MODEL, "kind": "video", "per_second": "0.07"}]},
    }


class Evaluation:
    """pictures.yaml in a folder of its own. Its prompts name that folder, so no two tests share a request."""

    def __init__(self, root, practice, home):
        self.root, self.practice, self.home = root, practice, home
        self.env = {"OPENAI_API_KEY": practice.key, "FAL_KEY": practice.key}
        shutil.copytree(AGENTS, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))

    def prompt(self, number):
        return f"Picture {number} of {self.root.name}"

    def write(self, samples, agents, **fields):
        rows = "".join(f"s{number},{self.prompt(number)}\n" for number in range(1, samples + 1))
        (self.root / "prompts.csv").write_text(f"Name,Prompt\n{rows}")
        content = {
            "dataset": "prompts.csv",
            "id": "Name",
            "agents": agents,
            "outputs": {"picture": {"kind": "image"}},
            "providers": providers_at(self.practice.url),
        }
        (self.root / "pictures.yaml").write_text(yaml.safe_dump(content | fields, sort_keys=False))

    def start(self, *arguments, **options):
        return cli.start(*arguments, "--home", self.home, cwd=self.root, env=self.env, **options)

    def __call__(self, *arguments, expect=0):
        return cli.finish(self.start(*arguments), expect)

    def run(self, *options, budget=50, expect=0):
        return Result(
            self("eval", "pictures.yaml", "--budget", budget, "--json", *options, expect=expect).json
        )

    def resume(self, run_id, *options, expect=0):
        return Result(self("resume", run_id, "--json", *options, expect=expect).json)


def outcomes(result, agent):
    """By sample: the verdict, the failure's code and its owner."""
    trials = (each for each in result.summary["trials"] if each["agent_id"] == agent)
    return {
        each["case_id"]: (each["verdict"], each["primary_failure_code"], each["owner"]) for each in trials
    }


def agent_row(result, agent):
    return next(each for each in result.summary["participants"] if each["agent_id"] == agent)
