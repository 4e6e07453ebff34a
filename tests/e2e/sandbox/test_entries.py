"""An agent's `secrets`, `mounts` and `skills`, and the identity that its entry gives it."""

import base64
import json
import re
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from counterfoil.errors import InputError
from counterfoil.project.agent_secrets import read_secrets
from counterfoil.project.load import Project
from counterfoil.project.participants import participant_of, reviewer_of
from tests.e2e.sandbox.projects import CASE, printed, script, start_run
from tests.support import cli
from tests.support.projects import REAL_KEY, Result

SECRET = 'tok/9f3K+"quoted" é=7c1d0b2a55e8'


def add_skill(project):
    project.write("kit/imaging/SKILL.md", "Use crop.")
    project.write("kit/imaging/scripts/crop", "#!/bin/sh")
    project.write("kit/imaging/.env", "A=1")
    (project.root / "kit/imaging/scripts/crop").chmod(0o755)


@pytest.fixture(scope="module")
def leaked(make_project):
    project = make_project(
        agents={
            "leaker": script("leaker.py", "leak", secrets=["SERVICE_TOKEN"], skills=["kit/imaging"]),
            "crasher": script("leaker.py", "crash", secrets=["SERVICE_TOKEN"]),
            "bystander": script("leaker.py", "bystander"),
        }
    )
    add_skill(project)
    project.env["SERVICE_TOKEN"] = SECRET
    return project, Result(cli.finish(start_run(project), expect=3).json)


def test_a_secret_reaches_only_the_agent_that_names_it(leaked):
    _, result = leaked
    assert printed(result, "leaker", 2)["length"] == len(SECRET)
    assert printed(result, "bystander")["length"] == 0


def test_no_form_of_a_secret_is_anywhere_in_the_home(leaked):
    project, result = leaked
    encoded = base64.b64encode(f"me:{SECRET}".encode()).decode()[4:]
    forms = [SECRET, SECRET[:9], json.dumps(SECRET)[1:-1], quote(SECRET, safe=""), encoded]
    for path in filter(lambda each: each.is_file(), project.home.rglob("*")):
        data = path.read_bytes()
        assert [form for form in forms if form.encode() in data] == [], path
    assert result.turn_file("leaker", CASE, 1, "stderr.txt").startswith("*" * len(SECRET.encode()) + ' "*')
    assert result.record("crasher", CASE)["turns"][0]["detail"].endswith("." * 280 + "*" * 20)


def test_binary_state_keeps_its_length_and_all_its_other_bytes(leaked):
    state = bytes.fromhex(printed(leaked[1], "leaker", 2)["state"])
    assert state == b"\x00\xff" + b"*" * len(SECRET.encode()) + b"\x01"


def test_skills_are_laid_in_their_own_agents_workspace(leaked):
    _, result = leaked
    skills = {"skills/imaging/SKILL.md": False, "skills/imaging/scripts/crop": True}
    assert (printed(result, "leaker", 2)["skills"], printed(result, "bystander")["skills"]) == (skills, {})
    leaker = json.loads((result.path / "manifest.json").read_text())["spec"]["participants"][0]
    assert (leaker["secret_sources"], leaker["folding"]) == (["SERVICE_TOKEN"], "unavailable")


def test_a_missing_secret_is_named_before_a_run_starts(make_project):
    project = make_project(agents={"mine": script("leaker.py", "leak", secrets=["SERVICE_TOKEN"])})
    said = cli.finish(start_run(project), expect=2).stderr
    assert re.search(r"counterfoil.yaml:\d+: agents.mine.secrets\[0\]: SERVICE_TOKEN is not set", said)
    assert "counterfoil resume" not in said


def test_resume_names_a_changed_skill_file(make_project):
    project = make_project(agents={"mine": script("unruly.py", "fall_silent", skills=["kit/imaging"])})
    add_skill(project)
    command = start_run(project)
    cli.eventually(lambda: any("orphan" in each.info["cmdline"] for each in cli.processes_of(project.root)))
    command.terminate()
    run_id = cli.finish(command, expect=3).stderr.partition("counterfoil resume ")[2].split()[0]
    project.write("kit/imaging/SKILL.md", "Never crop.")
    said = project("resume", run_id, expect=2).stderr
    assert "kit/imaging/SKILL.md" in said
    assert "scripts/crop" not in said


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"mounts": ["inputs", "gone"]}, "mounts[1]: there is no file or folder 'gone'"),
        ({"mounts": [f"cases/{CASE}/judge.yaml"]}, "cannot be mounted"),
        ({"mounts": ["to-judge"]}, "cannot be mounted"),
        ({"mounts": ["kit/imaging/.env"]}, "cannot be mounted"),
        ({"mounts": [".counterfoil/artifacts"]}, "cannot be mounted"),
        ({"mounts": ["~"]}, "is never mounted whole"),
        ({"mounts": ["/"]}, "is never mounted whole"),
        ({"skills": ["gone"]}, "skills[0]: there is no folder 'gone'"),
        ({"skills": [".counterfoil"]}, "cannot be a skill"),
        ({"skills": ["kit/imaging", "imaging"]}, "skills[1]: kit/imaging is laid in the workspace"),
        ({"secrets": ["FAL_KEY"]}, "secrets[0]: FAL_KEY is a provider's key"),
        ({"secrets": ["COPY"]}, "secrets[0]: COPY holds a provider's key"),
        ({"secrets": ["SHORT"]}, "secrets[0]: SHORT has fewer than 6 characters"),
        ({"env": {"ANTHROPIC_API_KEY": "x"}}, "ANTHROPIC_API_KEY is a provider's key"),
        ({"env": {"HEADER": f"Key {REAL_KEY}"}}, "env.HEADER: HEADER holds a provider's key"),
        ({"mcp_servers": {"a": {"command": ["sh"], "env": {"FAL_KEY": "x"}}}}, "FAL_KEY is a provider's key"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(make_project, monkeypatch, fields, error):
    made = make_project(agents={"mine": script("agent.py", **fields)})
    add_skill(made)
    made.write(".counterfoil/artifacts/one", "stored")
    (made.root / "to-judge").symlink_to(f"cases/{CASE}/judge.yaml")
    for name, value in {"FAL_KEY": REAL_KEY, "COPY": REAL_KEY, "SHORT": "1"}.items():
        monkeypatch.setenv(name, value)
    project = Project.at(made.root)

    def check():
        project.check_commands(["mine"])
        read_secrets(project.loaded, ["mine"])

    with pytest.raises(
        InputError, match=rf"counterfoil.yaml:\d\d: agents.mine.*{re.escape(error)}"
    ) as raised:
        check()
    assert REAL_KEY not in str(raised.value)


def test_the_whole_entry_and_the_skills_bytes_make_the_identity(make_project):
    extras = [
        {},
        {"mounts": ["inputs"]},
        {"protocol": "plain"},
        {"secrets": ["A"]},
        {"skills": ["kit/imaging"]},
    ]
    agents = {f"a{number}": script("agent.py", **fields) for number, fields in enumerate(extras)}
    made = make_project(agents=agents | {"model": {"model": "small", "provider": "openai"}})
    add_skill(made)
    project = Project.at(made.root)
    identities = {participant_of(project, agent_id).identity for agent_id in agents}
    made.write("kit/imaging/SKILL.md", "Never crop.")
    assert len(identities | {participant_of(project, "a4").identity}) == len(extras) + 1
    model = participant_of(project, "model")
    assert (model.model, model.folding) == ("small", "on")


def test_a_reviewer_with_an_agents_command_is_that_agent(make_project):
    agents = {"mine": script("agent.py", env={"STYLE": "calm"}, mounts=["inputs"])}
    made = make_project(agents=agents, reviewers={"twin": script("./agent.py"), "other": script("flawed.py")})
    project = Project.at(made.root)
    identity = participant_of(project, "mine").identity
    assert [reviewer_of(project, name).twins for name in ("twin", "other")] == [[identity], []]
    made.configure(agents=agents | {"second": script("agent.py")})
    assert len(set(reviewer_of(Project.at(made.root), "twin").twins)) == 2


def test_a_socket_in_a_mounted_folder_cannot_be_reached(make_project):
    code = "from socket import *; print([socket(AF_UNIX).connect_ex(p) == 0 for p in input().split()])"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [f"{folder}/tools/run/daemon.sock", f"{folder}/asked-for.sock"]
        Path(paths[0]).parent.mkdir(parents=True)
        for path in paths:
            stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        agent = {
            "command": ["$PYTHON", "-c", code],
            "protocol": "plain",
            "mounts": [f"{folder}/tools", paths[1]],
        }
        project = make_project(agents={"mine": agent})
        case = f"cases/{CASE}/case.yaml"
        project.write(case, project.read(case) | {"prompt": {"text": " ".join(paths)}})
        result = Result(cli.finish(start_run(project), expect=None).json)
    assert result.turn_file("mine", CASE, 1, "stdout.txt") == "[False, True]\n"
