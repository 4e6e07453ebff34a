"""A real console in a project, and the people who visit it."""

import re
import shutil
from pathlib import Path

import httpx

from tests.support import cli
from tests.support.programs import BARE_PYTHON
from tests.support.projects import Project

RUNS = "/api/admin/eval-runs"
# Each is a two-second video with sound. A person reviews what `review` names.
CLIPS = {
    "morning": {"output": "clip"},
    "evening": {"output": "clip"},
    "dropped": {},
    "encore": {"plan": "ad-plan", "output": "clip", "timing": "after"},
}


def write_cases(project: Project):
    shutil.copytree(Path(__file__).parent / "agents", project.root, dirs_exist_ok=True)
    agents = {
        word: {"command": [*BARE_PYTHON, "scribe.py", word], "protocol": "plain"}
        for word in ("right", "wrong")
    }
    project.configure(agents=agents | {"filmer-7": {"command": ["$PYTHON", "filmer.py"]}}, reviewers={})
    deliver = ["answer.md", "page.html", "drawing.svg"]
    project.write("cases/文案/case.yaml", {"prompt": {"text": "写一句话。"}, "deliver": deliver})
    _expect(project, "文案", {"file": {"path": "answer.md", "matches": "right"}})
    project.write("suites/words.yaml", {"format": 1, "version": "1", "cases": ["文案"]})
    criteria = {
        "length": {"measured": {"seconds": 2}},
        "product": {"judged": "The product stays whole and sharp."},
        "sound": {"judged": "The sound is clean, with no speech."},
    }
    project.write("rubrics/clip.yaml", {"criteria": criteria})
    for case, review in CLIPS.items():
        video = {"kind": "video", "role": "image_to_video", "uses": ["photo"], "params": {"seconds": 2}}
        inputs, prompt = {"photo": {"file": "inputs/product.jpg"}}, {"text": "Film the product, with sound."}
        items = {"video": video | {"review": review}}
        project.write(f"cases/{case}/case.yaml", {"prompt": prompt, "inputs": inputs, "items": items})
        check = (
            {"review": {"item": "video", "of": "output"}}
            if "output" in review
            else {"media": {"item": "video", "seconds": 2}}
        )
        _expect(project, case, check)
    project.write("suites/clips.yaml", {"format": 1, "version": "1", "cases": list(CLIPS)})


def _expect(project, case, check):
    assertion = {"id": f"{case}.done", "layer": "content", "bucket": "critical_evidence", "check": check}
    project.write(f"cases/{case}/judge.yaml", {"assertions": [assertion]})
    project.write(f"cases/{case}/expected.md", "What the prompt asks for.\n")


class Site:
    def __init__(self, project):
        self.project = project
        self._log = (project.root / "console.log").open("a")
        self.process = project.start("ui", "--port", 0, "--by", "olga", stderr=self._log)
        # It is this fixture's to stop, and not the first test's.
        cli.started.remove(self.process)
        line = self.process.stdout.readline()
        assert line.startswith("Console: "), (project.root / "console.log").read_text()
        self.link = line.split()[1]
        self.url, self.token = self.link.split("/?token=")
        self.api = self.client(self.token)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=None)

    def signed_in(self, token):
        """As a browser is, with the value that its forms carry."""
        client = self.client()
        page = client.get("/", params={"token": token}, follow_redirects=True)
        client.csrf = re.search(r'name="csrf" value="([^"]+)"', page.text)[1]
        return client

    def start(self, **order):
        response = self.api.post(RUNS, json=order)
        assert response.status_code == 202, response.text
        return response.json()["run_id"]

    def sealed(self, run_id):
        def look():
            status = next(
                each["status"] for each in self.api.get(RUNS).json()["runs"] if each["run_id"] == run_id
            )
            return status == "sealed"

        cli.eventually(look, 240)
        return self.api.get(f"{RUNS}/{run_id}").json()

    def stop(self):
        self.process.terminate()
        self.process.communicate()
        self._log.close()
        assert self.process.returncode == 0
