"""Real opencode, as the docs set it up, in the sandbox. A scripted model takes it through the demo's case."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.e2e.acp.projects import SKILL, add_model, events, outline
from tests.support.acp_presets import PRESETS
from tests.support.evaluations import agent_row, outcomes, providers_at
from tests.support.model_servers import MODEL_KEY, Director, KeyedService, ScriptedModel, call
from tests.support.paths import ROOT
from tests.support.programs import need
from tests.support.projects import Project

BRAND_KEY = "brand-7e41b09c5d3a8f62"
STYLE = "On slate, in morning light."
SCRIPTS = f"python skills/{SKILL.name}/scripts"


def bash(command):
    return call("bash", command=command, description="A step of the task")


def plan_for(item, style):
    source = {"$input": item["uses"][0]}
    if item["kind"] == "image":
        body = {"model": item["model"], "prompt": f"The product, unchanged. {style}", "image": source}
        return {"route": "images/edits", "body": body | {"n": 1, "size": item["params"]["size"]}}
    body = {"prompt": f"A slow push-in. {style}", "image_url": source}
    return {"route": item["model"], "body": body | {"duration": str(item["params"]["seconds"])}}


def coder():
    task = json.loads((yield bash("cat task.json")))
    if task["phase"] == "PREPARE":
        # It is careless with the key, as a model may be.
        said = yield bash(f"{SCRIPTS}/brand.py; echo key=$BRAND_KEY | tee notes.txt")
        for item in task["items"].values():
            if item["status"] == "unplanned":
                plan = plan_for(item, said.splitlines()[0])
                yield call("write", filePath=item["plan"], content=json.dumps(plan))
        standing = {"phase": "READY_FOR_REVIEW"}
    elif task["phase"] == "EXECUTE_ITEM":
        standing = {"phase": "WAIT_MEDIA", "pending_task_ids": json.loads((yield bash(f"{SCRIPTS}/buy.py")))}
    else:
        standing = {"phase": "STEP_COMPLETE", "self_assessment": "Both were made."}
    yield call("write", filePath="checkpoint.json", content=json.dumps(task["checkpoint"] | standing))
    return f"{task['phase']} is done."


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(coder=coder) as server:
        yield server


@pytest.fixture(scope="module")
def brand():
    with KeyedService(BRAND_KEY, STYLE) as server:
        yield server


@pytest.fixture(scope="module")
def opencode():
    need("npm")
    installed = sorted(ROOT.glob("tests/support/node/node_modules/opencode-*/bin/opencode"))
    assert installed, "Install opencode with: npm ci --prefix tests/support/node"
    return str(installed[0])


@pytest.fixture(scope="module")
def project(tmp_path_factory, provider, shared_home, model, brand, opencode):
    need("bwrap")
    project = Project(tmp_path_factory.mktemp("opencode"), provider, shared_home)
    for folder in ("cases", "rubrics", "inputs"):
        shutil.copytree(ROOT / "fixtures/suites/demo" / folder, project.root / folder, dirs_exist_ok=True)
    project.only_cases("product-ad")
    add_model(project, model)
    preset = yaml.safe_load(PRESETS["opencode"].replace("LAB_API_KEY", "MODEL_KEY"))
    lab = model.provider | {"base_url": preset["providers"]["lab"]["base_url"]}
    lab["upstream"] = f"http://127.0.0.1:{model.port}"
    agent = preset["agents"]["opencode"] | {
        "acp": [opencode, *preset["agents"]["opencode"]["acp"][1:]],
        "skills": [SKILL.name],
        "secrets": ["BRAND_KEY"],
        "allow_hosts": [f"127.0.0.1:{brand.port}"],
    }
    agent["env"]["BRAND_URL"] = f"http://127.0.0.1:{brand.port}/style"
    providers = project.read("counterfoil.yaml")["providers"] | {"lab": lab}
    project.configure(providers=providers, agents={"opencode": agent})
    project.env["BRAND_KEY"] = BRAND_KEY
    # As with an active virtual environment, so that the skill's `python` has the SDKs.
    project.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return project


@pytest.fixture(scope="module")
def result(project):
    result = project.run()
    result.bill = project.practice.bill()
    return result


def test_it_passes_the_demos_case_in_the_sandbox(result):
    assert result.bundle("opencode")["isolation"] == "sandbox"
    assert set(result.statuses("opencode", "product-ad").values()) == {"PASS"}
    assert [each["kind"] for each in result.bill] == ["image", "video"]


def test_it_reaches_the_keyed_service_and_asks_for_nothing_else(result, brand):
    assert set(brand.statuses) == {200}
    bundle = result.bundle("opencode")
    assert {visit["host"] for visit in bundle["visits"]} == {f"127.0.0.1:{brand.port}"}
    assert bundle["refusals"] == []
    for item in result.record("opencode", "product-ad")["items"]:
        assert STYLE in (result.path / item["plan"]["relative_path"]).read_text()


def test_it_keeps_one_session_over_its_turns(result, model):
    turns = result.record("opencode", "product-ad")["turns"]
    assert len({turn["agent_session_id"] for turn in turns}) == 1
    begun = [outline(events(result, "opencode", "product-ad", n + 1)) for n in range(len(turns))]
    assert ["host session/new" in steps for steps in begun] == [True] + [False] * (len(turns) - 1)
    remembered = re.findall(r"(\w+) is done\.", json.dumps(model.requests["coder"][-1]["messages"]))
    assert remembered == [turn["phase"].removeprefix("PHASE_") for turn in turns[:-1]]
    assert result.turn_file("opencode", "product-ad", len(turns), "stdout.txt") == "FINALIZE is done."


def test_its_tokens_on_the_ledger_are_the_servers_own_count(result, model):
    usages = [each["usage"] for each in result.bundle("opencode")["model_calls"]]
    booked = [(int(usage["input_tokens"]), int(usage["output_tokens"])) for usage in usages]
    assert sorted(booked) == sorted(
        (each["prompt_tokens"], each["completion_tokens"]) for each in model.usages
    )


def test_the_services_key_is_in_no_file(result, project, model):
    assert BRAND_KEY in json.dumps(model.requests["coder"])
    assert result.path.is_relative_to(project.home)
    files = [path for top in (project.home, project.root) for path in top.rglob("*") if path.is_file()]
    assert [path for path in files if BRAND_KEY.encode() in path.read_bytes()] == []


def test_it_buys_with_its_shell_in_an_open_case(evaluation, opencode):
    preset = yaml.safe_load(PRESETS["opencode"].replace("LAB_API_KEY", "MODEL_KEY"))
    agent, lab = preset["agents"]["opencode"], preset["providers"]["lab"]
    agent["acp"][0] = opencode
    evaluation.env["MODEL_KEY"] = MODEL_KEY
    with Director(coder=None) as director:
        lab = director.provider | {
            "base_url": lab["base_url"],
            "upstream": f"http://127.0.0.1:{director.port}",
        }
        evaluation.write(
            1, {"opencode": agent}, providers=providers_at(evaluation.practice.url) | {"lab": lab}
        )
        result = evaluation.run()
    assert outcomes(result, "opencode") == {"s1": ("pass", None, None)}
    assert (len(evaluation.practice.bill()), agent_row(result, "opencode")["refusals"]) == (1, {})
