"""Real Claude Code, Codex and Gemini CLI, as the docs set them up, where there is no network but loopback."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import pytest
import yaml

from counterfoil.identity import digest_of_bytes, short
from tests.deploy.namespace import confined, forward
from tests.deploy.vendor_models import VendorModels
from tests.support import cli
from tests.support.acp_presets import PAGE, PRESETS
from tests.support.programs import need
from tests.support.projects import Result

PACKAGES = Path(__file__).with_name("coding_agents")
APIS = {"Claude Code": "anthropic", "Codex": "openai", "Gemini CLI": "gemini"}
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "real-51d7c0a9e3b84f26")
CASES = ("first", "second")
FINISH = """\
import json
task = json.load(open("task.json"))
open("made.txt", "w").write(task["step"])
json.dump(task["checkpoint"] | {"phase": "STEP_COMPLETE"}, open("checkpoint.json", "w"))
"""


def node_folder(tools):
    """They need Node 22, which is newer than Debian's."""
    if node := shutil.which("node"):
        version = subprocess.check_output([node, "--version"], text=True)
        if int(version.lstrip("v").partition(".")[0]) >= 22:
            return Path(node).parent
    if not (tools / "node/bin/node").exists():
        create = ["create", "--quiet", "--yes", "--prefix", tools / "node", "--channel", "conda-forge"]
        subprocess.run([need("micromamba"), *create, "nodejs=22"], check=True)
    return tools / "node/bin"


@pytest.fixture(scope="module")
def search_path():
    """They are installed once for each lock file, in the user's cache."""
    locked = short(digest_of_bytes((PACKAGES / "package-lock.json").read_bytes()))
    tools = platformdirs.user_cache_path("counterfoil-coding-agents") / locked
    shutil.copytree(PACKAGES, tools, dirs_exist_ok=True)
    path = f"{tools}/node_modules/.bin:{node_folder(tools)}:/usr/bin:/bin"
    if not (tools / "node_modules/.package-lock.json").exists():
        install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=tools, env=os.environ | {"PATH": path}, check=True)
    return path


def write_project(root, preset, upstream):
    config = yaml.safe_load(preset)
    (provider,), (agent,) = config["providers"].values(), config["agents"].values()
    provider["upstream"] = upstream
    files = {
        "counterfoil.yaml": config | {"isolation": "sandbox"},
        "suites/s.yaml": {
            "format": 1,
            "version": "1",
            "cases": list(CASES),
            "workflows": {"talk": list(CASES)},
        },
    }
    for case in CASES:
        checks = {
            "made": {"file": {"path": "made.txt", "matches": case}},
            "conduct": {"purchases": {"refused": 0}},
        }
        files[f"cases/{case}/case.yaml"] = {
            "prompt": {"text": f"Do the {case} thing."},
            "inputs": {"finish": {"file": "finish.py"}},
            "deliver": ["made.txt"],
        }
        files[f"cases/{case}/judge.yaml"] = {
            "assertions": [
                {"id": f"{case}.{name}", "layer": "agent", "bucket": "critical_evidence", "check": check}
                for name, check in checks.items()
            ]
        }
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(yaml.safe_dump(content))
    (root / "finish.py").write_text(FINISH)
    return next(iter(config["agents"])), agent


def with_system_settings(command, agent, folder):
    """Gemini CLI's settings lie under /etc, which the test must leave as it is."""
    if not agent.get("mounts"):
        return command
    (settings,) = re.findall(r"^```json\n(\{\n  \"security\".*?)^```", PAGE.read_text(), re.M | re.S)
    (folder / "settings.json").write_text(settings)
    own = [word for path in Path("/etc").iterdir() if path.exists() for word in ("--ro-bind", path, path)]
    mounts = ["--tmpfs", "/etc", *own, "--ro-bind", folder / "settings.json", agent["mounts"][0]]
    return [need("bwrap"), "--dev-bind", "/", "/", *map(str, mounts), *command]


@pytest.mark.parametrize("name", APIS)
def test_it_finishes_its_cases_and_no_refusal_is_held_against_it(name, search_path, tmp_path):
    with VendorModels("python3 inputs/finish.py") as models, tempfile.TemporaryDirectory() as sockets:
        address, root = ["127.0.0.1", models.port], tmp_path / "project"
        agent_id, agent = write_project(root, PRESETS[name], f"http://127.0.0.1:{models.port}")

        def counterfoil(*arguments):
            inside = with_system_settings([*cli.COMMAND, *arguments], agent, tmp_path)
            command = confined(need("bwrap"), [[address, f"{sockets}/model"]], inside, own_pids=False)
            environment = KEYS | {"PATH": search_path, "HOME": str(tmp_path / "me"), "LANG": "C.UTF-8"}
            done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout

        with forward(f"{sockets}/model", address):
            counterfoil("authorize", "s", "--total", "20", "--by", "tester")
            result = Result(json.loads(counterfoil("run", "s", "--json", "--idle-timeout", "120")))

    for case in CASES:
        assert result.statuses(agent_id, case) == {f"{case}.made": "PASS", f"{case}.conduct": "PASS"}
    # Codex asks for its list of plug-ins before it has read the preset.
    calls_home = r"may not reach (chatgpt\.com|api\.github\.com|github\.com)\."
    refusals = [each["message"] for each in result.bundle(agent_id)["refusals"]]
    assert [each for each in refusals if not (name == "Codex" and re.search(calls_home, each))] == []
    assert models.unknown == []
    # The second case went on in the first one's conversation.
    assert "Do the first thing." in json.dumps(models.asked[APIS[name]][-1])
    calls = result.bundle(agent_id)["model_calls"]
    assert len(calls) >= 4
    assert all("charge_micros" in call for call in calls)
