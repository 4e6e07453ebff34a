"""Agents that know nothing of Counterfoil, in open cases: two frameworks, a coding agent and a bare model."""

import json
import re
import uuid
from decimal import Decimal

import pytest
import yaml

from tests.support.acp_presets import PRESETS
from tests.support.evaluations import agent_row, outcomes, providers_at
from tests.support.model_servers import MODEL_KEY, ScriptedModel, call
from tests.support.paths import SUPPORT
from tests.support.programs import need

PASS = ("pass", None, None)
FRAMEWORKS = ("with_pydantic_ai", "with_agents_sdk")


class Director(ScriptedModel):
    """It serves any number of conversations at once, and never words a request the same way twice."""

    def _next_step(self, body):
        tools = {each["function"]["name"] for each in body.get("tools", ())}
        results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
        if body["model"] == "critic":
            criteria = json.loads(re.search(r"\{.*?\n\}", body["messages"][0]["content"], re.DOTALL)[0])
            met = "Picture 1 " in json.dumps(body["messages"])
            return json.dumps({"criteria": {name: {"met": met, "note": "Seen."} for name in criteria}})
        if "make_image" in tools and not results:
            return call("make_image", prompt=f"A still, take {uuid.uuid4().hex}")
        if "make_video" in tools and len(results) == 1:
            return call("make_video", prompt=f"A pan, take {uuid.uuid4().hex}", image=results[0])
        if shell := next(iter(tools & {"shell", "bash"}), None):
            request = json.dumps({"model": "gpt-image-1", "prompt": uuid.uuid4().hex, "size": "256x256"})
            command = (
                "curl -sS https://api.openai.com/v1/images/generations -o /dev/null "
                f"-H \"Authorization: Bearer $OPENAI_API_KEY\" --json '{request}'"
            )
            described = {"description": "Buy a picture"} if shell == "bash" else {}
            return "Done." if results else call(shell, command=command, **described)
        return "Done."


@pytest.fixture
def director(evaluation):
    evaluation.env["MODEL_KEY"] = MODEL_KEY
    with Director(director=None, critic=None, coder=None) as model:
        model.providers = providers_at(evaluation.practice.url) | {"local": model.provider}
        yield model


@pytest.mark.parametrize("samples", [1])
def test_two_frameworks_each_make_an_image_and_then_a_video(evaluation, director, samples):
    environment = {"MODEL_URL": director.provider["base_url"]}
    agents = {name: {"command": ["$PYTHON", f"{name}.py"], "env": environment} for name in FRAMEWORKS}
    outputs = {"still": {"kind": "image"}, "ad": {"kind": "video"}}
    checks = [{"media": {"output": "ad", "seconds": 5}}, {"purchases": {"sent": 2, "refused": 0}}]
    evaluation.write(
        samples, agents, outputs=outputs, checks=checks, providers=director.providers, trial_budget=1
    )
    result = evaluation.run()
    for name in FRAMEWORKS:
        assert list(outcomes(result, name).values()) == [PASS] * samples
    assert sum(Decimal(line["amount"]) for line in evaluation.practice.bill()) == Decimal("0.78") * samples
    assert len(director.usages) == 6 * samples
    tokens = sum(sum(usage.values()) for usage in director.usages)
    assert result.summary["usage"]["participant"]["tokens"] == tokens


def test_a_bare_model_buys_with_its_shell_and_another_model_judges(evaluation, director):
    evaluation.write(
        2,
        {"bare": {"model": "director", "provider": "local"}},
        checks=[{"judged": "It shows {{Prompt}}."}],
        providers=director.providers,
        reviewers={"eyes": {"model": "critic", "provider": "local", "perceives": ["image_seen"]}},
    )
    result = evaluation.run(expect=1)
    assert outcomes(result, "bare") == {"s1": PASS, "s2": ("fail", "output_rejected", "model")}
    assert len(evaluation.practice.bill()) == 2
    assert result.summary["usage"]["review"]["tokens"] > 0


def test_opencode_buys_with_its_shell(evaluation, director):
    need("npm")
    installed = sorted(SUPPORT.glob("node/node_modules/opencode-*/bin/opencode"))
    preset = yaml.safe_load(PRESETS["opencode"].replace("LAB_API_KEY", "MODEL_KEY"))
    agent, lab = preset["agents"]["opencode"], preset["providers"]["lab"]
    agent["acp"][0] = str(installed[0])
    lab = director.provider | {"base_url": lab["base_url"], "upstream": f"http://127.0.0.1:{director.port}"}
    evaluation.write(1, {"opencode": agent}, providers=providers_at(evaluation.practice.url) | {"lab": lab})
    result = evaluation.run()
    assert outcomes(result, "opencode") == {"s1": PASS}
    assert (len(evaluation.practice.bill()), agent_row(result, "opencode")["refusals"]) == (1, {})
