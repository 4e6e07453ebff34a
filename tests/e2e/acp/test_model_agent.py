"""The built-in agent, with scripted models side by side in one real run."""

import hashlib
import json
import re
import subprocess
import sys

import psutil
import pytest

from counterfoil.builtin_agent.loop import MAX_REQUESTS
from counterfoil.builtin_agent.settings import SETTINGS_VARIABLE, AgentSettings
from counterfoil.builtin_agent.tools import MAX_SHOWN_CHARACTERS
from tests.e2e.acp.projects import DICTIONARY, SKILL, add_model, events, questions
from tests.support import cli
from tests.support.model_servers import MODEL_KEY, Failure, ScriptedModel, call

LONG_LOG = "".join(f"{number}\n" for number in range(1, 50_001))
OPTIONS = {"temperature": 0.25, "max_tokens": 900, "reasoning": {"effort": "low"}}


def finish():
    task = json.loads((yield call("read_file", path="task.json")))
    yield call("write_file", path="answer.md", content=f"This is {task['step']}.")
    ending = task["checkpoint"] | {"phase": "STEP_COMPLETE", "self_assessment": "Done."}
    yield call("write_file", path="checkpoint.json", content=json.dumps(ending))
    return f"Finished {task['step']}."


def able():
    notice = yield call("shell", command="seq 50000")
    log = re.search(r"tool-logs/\S+\.log", notice)[0]
    yield call("read_file", path=log, first_line=25_000, lines=2)
    yield call("shell", command="python -c 'import importlib.util as u; print(u.find_spec(\"openai\").name)'")
    return (yield from finish())


def clumsy():
    yield {"function": {"name": "shell", "arguments": '{"command": "ls'}}
    yield {"function": None, "id": None}
    yield call("shell", cmd="ls")
    yield call("read_file", path="nowhere")
    yield call("shell", command="echo half; exit 3")
    yield call("shell", command="sleep 600", timeout_seconds=1)
    yield call("shell", command="yes")
    yield Failure(429, "Slow down.")
    return (yield from finish())


def reader():
    yield call("dictionary__define", word="stub")
    return (yield from finish())


def restless():
    while True:
        yield call("read_file", path="task.json", lines=1)


def forbidden():
    yield Failure(403, "Not in your region.")


def patient():
    yield call("shell", command="sleep 600 & echo $! > part && mv part pid; wait")


def unheard():
    yield from ()


@pytest.fixture(scope="module")
def model():
    scripts = (able, clumsy, reader, restless, forbidden, patient, unheard)
    with ScriptedModel(**{script.__name__: script for script in scripts}) as server:
        yield server


def entry(name, **fields):
    return {"model": name, "provider": "lab", **fields}


@pytest.fixture(scope="module")
def talk(tmp_path_factory, provider, shared_home, model):
    project = questions(tmp_path_factory.mktemp("talk"), provider, shared_home, "one", "two")
    add_model(project, model)
    project.configure(agents={"able": entry("able", options=OPTIONS, skills=[SKILL.name])})
    return project.run()


@pytest.fixture(scope="module")
def trouble(tmp_path_factory, provider, shared_home, model):
    project = questions(tmp_path_factory.mktemp("trouble"), provider, shared_home, "one")
    add_model(project, model)
    agents = {
        "clumsy": entry("clumsy"),
        "reader": entry("reader", mcp_servers=DICTIONARY),
        "restless": entry("restless", protocol="plain"),
        "forbidden": entry("forbidden"),
        "unheard": entry("unheard", protocol="plain", options={"max_tokens": 2_000_000}),
    }
    project.configure(agents=agents)
    return project.run(expect=None)


def results(model, name):
    return [each["content"] for each in model.requests[name][-1]["messages"] if each["role"] == "tool"]


def first_turn(result, agent):
    return result.record(agent, "one")["turns"][0]


def test_a_model_alone_passes_its_cases(talk):
    assert talk.summary["counts"]["pass"] == 2
    assert talk.turn_file("able", "two", 1, "stdout.txt") == "Finished two."


def test_options_reach_the_model_in_every_request(talk, model):
    assert [{name: request[name] for name in OPTIONS} for request in model.requests["able"]] == [OPTIONS] * 14


def test_the_model_is_told_of_its_skills(talk, model):
    system = model.requests["able"][0]["messages"][0]["content"]
    assert "skills/product-ads/SKILL.md: Plans and buys a studio image" in system


def test_the_next_turn_goes_on_with_the_whole_conversation(talk, model):
    before, after = (request["messages"] for request in model.requests["able"][6:8])
    assert after[: len(before)] == before
    answer, prompt = after[len(before) :]
    assert answer == {"role": "assistant", "content": "Finished one."}
    assert "Say two." in prompt["content"]


def test_long_output_is_folded_for_the_model_and_kept_whole(talk, model):
    shown, middle = results(model, "able")[:2]
    assert len(shown) < MAX_SHOWN_CHARACTERS
    assert shown.startswith("1\n2\n")
    assert shown.endswith("49999\n50000\n")
    assert f"sha256:{hashlib.sha256(LONG_LOG.encode()).hexdigest()}" in shown
    assert middle == "25000\n25001\n"
    updates = [each["message"].get("params", {}).get("update", {}) for each in events(talk, "able", "one")]
    assert [each["rawOutput"] for each in updates if "rawOutput" in each] == [LONG_LOG]


def test_python_in_the_shell_has_the_sdks(talk, model):
    assert results(model, "able")[2] == "openai\n"


def test_a_model_is_told_of_its_mistakes_and_goes_on(trouble, model):
    assert trouble.trial("clumsy", "one")["verdict"] == "pass"
    expected = [
        "must be one JSON object",
        "There is no tool 'unnamed'",
        "command: Field required",
        "There is no file nowhere",
        "half\n\n[exit status 3]",
        "[stopped after 1 s]",
        "[cut off after 16 MiB of output]",
    ]
    for words, result in zip(expected, results(model, "clumsy")[:7], strict=True):
        assert words in result


def test_a_malformed_call_does_not_go_back_to_the_endpoint(trouble, model):
    messages = model.requests["clumsy"][-1]["messages"]
    calls = [each for message in messages for each in message.get("tool_calls", [])]
    assert all(isinstance(json.loads(each["function"]["arguments"]), dict) for each in calls)
    assert [each["id"] for each in calls] == [m["tool_call_id"] for m in messages if m["role"] == "tool"]


def test_the_tools_of_an_mcp_server_are_offered_and_used(trouble, model):
    offered = {tool["function"]["name"]: tool["function"] for tool in model.requests["reader"][0]["tools"]}
    assert offered["dictionary__define"]["parameters"]["required"] == ["word"]
    assert results(model, "reader")[0] == "stub is in the third edition, proxied: True"


def test_the_tool_loop_is_bounded(trouble, model):
    assert len(model.requests["restless"]) == MAX_REQUESTS
    assert first_turn(trouble, "restless")["detail"] == "the agent stopped with max_turn_requests"


def test_the_proxys_refusal_is_reported_and_not_tried_again(trouble, model):
    (refusal,) = trouble.bundle("unheard")["refusals"]
    assert model.requests["unheard"] == []
    assert first_turn(trouble, "unheard")["detail"] == "the agent stopped with refusal"
    assert refusal["message"] in trouble.turn_file("unheard", "one", 1, "stdout.txt")


def test_the_providers_refusal_is_no_failure_of_the_model(trouble, model):
    assert len(model.requests["forbidden"]) == 1
    assert trouble.outcome("forbidden", "one")[:2] == ("invalid", "acp_error")
    assert "Not in your region." in first_turn(trouble, "forbidden")["detail"]


def test_it_shows_life_during_a_long_command_and_stops_it_when_cancelled(tmp_path, model):
    settings = AgentSettings("patient", model.provider["base_url"], "MODEL_KEY", {}, heartbeat_seconds=0.05)
    with subprocess.Popen(
        [sys.executable, "-m", "counterfoil.builtin_agent"],
        env={"HOME": str(tmp_path), "MODEL_KEY": MODEL_KEY, SETTINGS_VARIABLE: settings.to_text()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as agent:
        heard = map(json.loads, agent.stdout)

        def send(method, params, **fields):
            request = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
            print(json.dumps(request), file=agent.stdin, flush=True)

        send("session/new", {"cwd": str(tmp_path), "mcpServers": []}, id=1)
        session = next(heard)["result"]
        send("session/prompt", session | {"prompt": [{"type": "text", "text": "Wait."}]}, id=2)
        kinds = (message["params"]["update"]["sessionUpdate"] for message in heard)
        assert "tool_call" in kinds
        assert [next(kinds) for _ in range(3)] == ["agent_thought_chunk"] * 3
        cli.eventually((tmp_path / "pid").exists)
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))

        send("session/cancel", session)
        assert next(message for message in heard if "id" in message)["result"] == {"stopReason": "cancelled"}
        cli.eventually(lambda: sleeper not in cli.processes_of(tmp_path))
    assert agent.returncode == 0
