"""A provider's key is refused wherever it stands in a project, before anything is stored."""

from pathlib import Path

import pytest

from counterfoil.api.resolve import store_evidence
from counterfoil.errors import InputError
from counterfoil.project.evaluation import load_evaluation
from counterfoil.project.load import Project
from counterfoil.project.templates import copy_project
from tests.support.projects import REAL_KEY

AGENTS = """agents:
  keen: {command: [sh, mine/run.sh], skills: [kit], mounts: [notes]}
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FAL_KEY", REAL_KEY)
    copy_project("starter", tmp_path)
    config = tmp_path / "counterfoil.yaml"
    config.write_text(config.read_text().replace("agents:\n", AGENTS))
    for path in ("mine/run.sh", "mine/settings.toml", "kit/SKILL.md", "notes/a.txt", "mine/.env"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(f"FAL_KEY={REAL_KEY}\n" if path.endswith(".env") else "# Nothing.\n")
    return tmp_path


def checked(root):
    project = Project.at(root)
    project.suite("starter")
    project.check_commands(["keen"])
    return project


@pytest.mark.parametrize(
    "path",
    [
        "counterfoil.yaml",
        "suites/starter.yaml",
        "cases/studio-image/case.yaml",
        "cases/studio-image/judge.yaml",
        "rubrics/ad-plan.yaml",
        "mine/run.sh",
        "mine/settings.toml",
        "kit/SKILL.md",
        "notes/a.txt",
    ],
)
def test_a_key_in_a_comment_is_refused_with_its_line_and_not_repeated(root, path):
    checked(root)
    lines = (root / path).read_text().splitlines()
    (root / path).write_text("\n".join([*lines, f"# old: {REAL_KEY}\n"]))
    with pytest.raises(InputError, match=f"{path}:{len(lines) + 1}: .*FAL_KEY") as refused:
        checked(root)
    assert REAL_KEY not in str(refused.value)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        (REAL_KEY, "utf-8"),
        (REAL_KEY, "utf-16"),
        (f'"\\x73{REAL_KEY[1:]}"', "utf-8"),
        ("sk-proj-" + "a1B2" * 20, "utf-8"),
    ],
)
def test_a_key_in_a_command_is_refused(root, word, encoding):
    config = root / "counterfoil.yaml"
    config.write_text(config.read_text().replace("run.sh]", f"run.sh, --key, {word}]"), encoding)
    with pytest.raises(InputError, match=r"counterfoil.yaml:\d+: .*provider's key"):
        checked(root)


@pytest.mark.parametrize("where", ["ads.yaml", "rows.csv"])
def test_a_key_in_an_evaluation_or_its_dataset_is_refused(root, where):
    (root / "ads.yaml").write_text("dataset: rows.csv\n")
    (root / "rows.csv").write_text("prompt\n")
    with (root / where).open("a") as file:
        file.write(f"# {REAL_KEY}\n")
    with (root / "rows.csv").open("a") as file:
        file.write("A cup\n")
    with pytest.raises(InputError, match=f"{where}:2: .*FAL_KEY"):
        load_evaluation(root / "ads.yaml")


def test_what_is_stored_of_the_configuration_has_no_comment_and_no_webhook(root):
    with (root / "counterfoil.yaml").open("a") as file:
        file.write("# password: hunter2\nwebhook: {url: 'http://127.0.0.1:1/hook/hunter2'}\n")
    project = checked(root)
    assert project.config.webhook.url.endswith("hunter2")
    assert b"hunter2" not in project.config_bytes
    assert b"mine/run.sh" in project.config_bytes


def test_evidence_that_holds_a_key_or_has_no_end_is_not_stored(root):
    (root / "bill.txt").write_text(f"> GET /bill\n> Authorization: Key {REAL_KEY}\n")
    for path, said in ((root / "bill.txt", "bill.txt:2: .*FAL_KEY"), (Path("/dev/zero"), "larger than")):
        with pytest.raises(InputError, match=said):
            store_evidence(None, path)
