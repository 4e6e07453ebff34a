"""The README's and the tutorial's commands, typed as a reader would type them."""

import re
import shlex

import pytest
import yaml

from tests.support import cli
from tests.support.evaluations import IMAGE_MODEL, providers_at
from tests.support.paths import ROOT

# A code block, with the name that the sentence before it says to save it under.
BLOCK = re.compile(r"(?:as `([\w.]+)`[^`\n]*\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)
# test_demo.py covers what these do.
SETUP = ("make ", "uv tool install ")

MAKE_IMAGES = f"""
import json, os, urllib.request
body = json.dumps({{"model": "{IMAGE_MODEL}", "prompt": "A kite, from the README", "size": "256x256"}})
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}}
url = "https://api.openai.com/v1/images/generations"
urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers))
"""


def squeezed(text):
    return " ".join(text.split())


class Reader:
    """Saves a page's files and types its commands. A `text` block must be in what the last one printed."""

    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.run_id, self.finished = None, []

    def follow(self, page):
        for name, language, content in BLOCK.findall(page):
            if name:
                (self.folder / name).write_text(content)
            elif language == "sh" and not content.startswith(SETUP):
                for line in content.splitlines():
                    self.type(line)
            elif language == "text":
                printed = self.finished[-1].stderr + self.finished[-1].stdout
                for line in content.replace("RUN", self.run_id).splitlines():
                    assert squeezed(line) in squeezed(printed), printed

    def type(self, line):
        status = re.search(r"# exits (\d)", line)
        for command in line.split("&&"):
            program, *words = (self.run_id if w == "RUN" else w for w in shlex.split(command, comments=True))
            if program == "mkdir":
                (self.folder / words[0]).mkdir()
            elif program == "cd":
                self.folder /= words[0]
            else:
                assert program == "counterfoil"
                expect = int(status[1]) if status else 0
                self.finished.append(cli.counterfoil(*words, cwd=self.folder, env=self.env, expect=expect))
                if started := re.search(r"^Run (\S+):", self.finished[-1].stderr, re.M):
                    self.run_id = started[1]


@pytest.fixture
def reader(tmp_path, shared_home):
    return Reader(tmp_path, {"COUNTERFOIL_HOME": shared_home})


def readme_section(heading):
    return (ROOT / "README.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_readmes_first_evaluation_runs_and_tells_a_person_the_result_briefly(reader):
    reader.follow(readme_section("A first evaluation"))
    init, done = reader.finished
    assert "counterfoil eval ads.yaml --budget 5" in init.stdout
    assert done.stderr.startswith("This can cost at most 1.55 USD, of a budget of 5.00 USD.")
    rows = {line.split()[0]: line.split()[1:9] for line in done.stdout.splitlines() if "(100%)" in line}
    assert rows == {
        agent: ["1/1", "(100%)", "0", "0", "0", cost, "0.00", cost]
        for agent, cost in (("one-shot", "0.39"), ("best-of-3", "0.47"), ("model-alone", "0.35"))
    }
    assert "are tied: each passed 1 of 1 sample. model-alone did it for the least." in done.stdout
    assert done.stdout.count(" of 5  95% interval ") == done.stdout.count("by a stand-in") == 3
    assert len((done.stdout + done.stderr).splitlines()) < 25
    report = reader.folder / done.stdout.rpartition("Report: ")[2].strip()
    for text in (done.stdout, report.read_text(), (report.parent / "report.md").read_text()):
        assert "live_diagnostic" not in text
        assert "complete evaluation" not in text
    assert "Make a five-second ad for an espresso cup, on a white background." in report.read_text()
    assert "is whole" in cli.counterfoil("inspect", report.parent).stdout


def test_the_readmes_first_guard_books_what_the_program_buys(reader, practice):
    (reader.folder / "make_images.py").write_text(MAKE_IMAGES)
    providers = {"openai": providers_at(practice.url)["openai"]}
    (reader.folder / "counterfoil.yaml").write_text(yaml.safe_dump({"providers": providers}))
    reader.env["OPENAI_API_KEY"] = practice.key
    reader.follow(readme_section("A first guard"))
    guard, listing = reader.finished
    assert "Charged 0.04 USD, held 0.00. 4.96 left" in guard.stderr
    assert "0.04" in listing.stdout
    assert len(practice.bill()) == 1


def test_the_tutorial_leads_to_the_results_that_it_shows(reader):
    reader.follow((ROOT / "docs/start/tutorial.md").read_text())
    written = {path.name for path in reader.folder.iterdir()}
    assert written == {"products.csv", "agent.py", "ads.yaml"}
    assert [each.returncode for each in reader.finished] == [0, 1, 0]
