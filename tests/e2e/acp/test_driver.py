"""Scripted ACP agents, side by side in real runs."""

import asyncio
import json
import sys

import pytest

from counterfoil.runner.drivers.acp import drive_acp
from counterfoil.runner.drivers.transcript import MAX_OUTPUT_BYTES
from counterfoil.v1.runner_pb2 import TurnOrder
from tests.e2e.acp.projects import AGENTS, DICTIONARY, events, outline, questions, scripted
from tests.support import cli
from tests.support.programs import BARE_PYTHON

FAULTS = {
    "exits": ("acp_error", "exited with status 1 before it had a session: No such option"),
    "logged-out": ("acp_error", "needs authentication"),
    "from-the-future": ("acp_error", "does not speak version 1"),
    "nameless": ("acp_error", "no usable sessionId"),
    "errs": ("acp_error", "answered session/prompt with an error: The model is  [31mgone"),
    "babbles": ("acp_error", 'a broken message: {"jsonrpc": "2.0", "result": NaN}'),
    "dies": ("acp_shutdown", "exited with status 1 during the prompt: Out of memory"),
    "floods": ("agent_output_limit", "more than 8 MiB"),
    "never-ends-a-line": ("agent_output_limit", "more than 8 MiB"),
    "floods-stderr": ("agent_output_limit", "more than 8 MiB"),
}
TIMEOUTS = {
    "mute": ("acp_bootstrap_timeout", "no session after 4 s"),
    "silent": ("agent_execution_timeout", "sent nothing for 4 s"),
    "endless": ("agent_execution_timeout", "took more than 8 s"),
}
# What each is asked in order to go on, and the session in which it then answers.
REOPENINGS = {
    "resumes": (["session/resume"], "talk-1"),
    "loads": (["session/load"], "talk-1"),
    "falls-back": (["session/resume", "session/load"], "talk-1"),
    "forgets": (["session/resume", "session/load", "session/new"], "talk-2"),
    "offers-nonsense": (["session/new"], "talk-2"),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory, provider, shared_home):
    project = questions(tmp_path_factory.mktemp("sound"), provider, shared_home, "one", "two")
    project.configure(agents={manner: scripted(manner) for manner in REOPENINGS})
    return project.run()


@pytest.fixture(scope="module")
def varied(tmp_path_factory, provider, shared_home):
    project = questions(tmp_path_factory.mktemp("varied"), provider, shared_home, "one")
    agents = {manner: scripted(manner) for manner in (*FAULTS, "busy", "refuses")}
    agents["has-tools"] = scripted("has-tools", mcp_servers=DICTIONARY)
    agents["command"] = {
        "command": [*BARE_PYTHON, "reads_mcp_config.py"],
        "protocol": "plain",
        "mcp_servers": DICTIONARY,
    }
    project.configure(agents=agents)
    result = project.run(expect=None)
    result.root = project.root
    return result


@pytest.fixture(scope="module")
def slow(tmp_path_factory, provider, shared_home):
    project = questions(tmp_path_factory.mktemp("slow"), provider, shared_home, "one")
    project.configure(agents={manner: scripted(manner) for manner in TIMEOUTS})
    result = project.run("--timeout", 8, "--idle-timeout", 4, expect=None)
    assert not cli.processes_of(project.root / "scripted.py")
    return result


def only_turn(result, agent, case="one"):
    (turn,) = result.record(agent, case)["turns"]
    return turn


def assert_invalid(result, agent, code, words):
    assert result.outcome(agent, "one")[:2] == ("invalid", code)
    assert words in only_turn(result, agent)["detail"]


@pytest.mark.parametrize("manner", REOPENINGS)
def test_a_session_goes_on_in_the_best_way_that_works(sound, manner):
    requests, session = REOPENINGS[manner]
    steps = outline(events(sound, manner, "two"))
    asked = [step.removeprefix("host ") for step in steps if step.startswith("host ")]
    assert asked[: asked.index("session/prompt")] == ["initialize", *requests]
    turn = only_turn(sound, manner, "two")
    assert (turn["agent_session_id"], turn["lost_conversation"]) == (session, session != "talk-1")
    answer = "Answer 2." if session == "talk-1" else "Answer 1."
    assert sound.turn_file(manner, "two", 1, "stdout.txt") == answer


def test_replayed_history_is_neither_kept_nor_counted(sound):
    kept = sound.turn_file("loads", "two", 1, "events.jsonl")
    assert "Answer 1." not in kept
    assert "Replayed." not in kept
    assert [event["replayed"] for event in events(sound, "loads", "two") if "replayed" in event] == [10]


def test_a_session_is_closed_only_where_that_is_offered(sound):
    assert outline(events(sound, "resumes", "one"))[-2:] == ["host session/close", "agent result"]
    assert "host session/close" not in outline(events(sound, "loads", "one"))


def test_the_agent_gets_the_prompt_and_is_recorded_by_its_own_version(sound):
    (delivered,) = sound.record("loads", "two")["delivered"].values()
    assert "Say two." in (sound.path / delivered["relative_path"]).read_text()
    assert only_turn(sound, "loads")["instance"]["agent_version"] == "scripted 1.2"


def test_every_event_is_kept_in_order(varied):
    kept = events(varied, "busy", "one")
    assert outline(kept)[4:] == [
        "host session/prompt",
        "agent agent_message_chunk",
        "agent tool_call",
        "agent a_kind_from_next_year",
        "agent session/request_permission",
        "host result",
        "agent fs/read_text_file",
        "host error",
        "agent agent_message_chunk",
        "agent agent_message_chunk",
        "agent result",
    ]
    assert len(kept[6]["message"]["params"]["update"]["rawOutput"]) == 1_000_000
    assert varied.turn_file("busy", "one", 1, "stderr.txt") == "A line for the log.\n"


def test_permission_is_given_once_and_not_for_good(varied):
    reply = events(varied, "busy", "one")[9]["message"]["result"]
    assert reply == {"outcome": {"outcome": "selected", "optionId": "allow_once"}}


def test_the_answer_is_the_last_message_however_finely_it_was_streamed(varied):
    answer = f"It is {'so ' * 60_000}fine."
    assert varied.trial("busy", "one")["verdict"] == "pass"
    assert varied.turn_file("busy", "one", 1, "stdout.txt") == answer
    joined = events(varied, "busy", "one")[-3]
    assert (joined["chunks"], joined["message"]["params"]["update"]["content"]["text"]) == (60_003, answer)


def test_a_refusal_is_a_completed_turn(varied):
    turn = only_turn(varied, "refuses")
    assert (turn["ending"], turn["detail"]) == ("ENDING_COMPLETED", "the agent stopped with refusal")


@pytest.mark.parametrize("manner", FAULTS)
def test_a_broken_agent_is_invalid_with_its_code(varied, manner):
    assert_invalid(varied, manner, *FAULTS[manner])
    assert all(int(file["size"]) <= MAX_OUTPUT_BYTES for file in only_turn(varied, manner)["files"])
    assert outline(events(varied, manner, "one"))[0] == "host initialize"


def test_a_broken_agents_session_is_released_too(varied):
    said = [step for step in outline(events(varied, "babbles", "one")) if step.startswith("host ")]
    assert said[-2:] == ["host session/cancel", "host session/close"]


@pytest.mark.parametrize("agent", ["has-tools", "command"])
def test_an_mcp_server_gets_the_proxy_and_its_own_variables(varied, agent):
    server = json.loads(varied.turn_file(agent, "one", 1, "stdout.txt"))
    assert (server["name"], server["args"]) == ("dictionary", [str(varied.root / "dictionary.py")])
    assert server["command"] == sys.executable
    assert {"HTTPS_PROXY", "SSL_CERT_FILE", "OPENAI_API_KEY", "FAL_KEY", "PATH"} <= set(server["env"])
    assert server["differing"] == ["EDITION"]
    assert not server.get("is_in_workspace")


def test_the_values_of_an_mcp_servers_variables_are_not_among_the_events(varied):
    (server,) = events(varied, "has-tools", "one")[2]["message"]["params"]["mcpServers"]
    assert "EDITION" in server["env"]
    assert "third" not in json.dumps(server)


@pytest.mark.parametrize("manner", TIMEOUTS)
def test_an_agent_that_takes_too_long_is_invalid_with_its_code(slow, manner):
    assert_invalid(slow, manner, *TIMEOUTS[manner])


def test_a_timeout_cancels_the_prompt_grants_nothing_more_and_closes_the_session(slow):
    kept = events(slow, "silent", "one")[5:]
    assert outline(kept) == [
        "host session/cancel",
        "agent session/request_permission",
        "host result",
        "agent result",
        "host session/close",
        "agent result",
    ]
    assert kept[2]["message"]["result"] == {"outcome": {"outcome": "cancelled"}}


async def test_a_turn_that_is_cancelled_lets_its_agent_stop_and_save(tmp_path):
    (tmp_path / "task.json").write_text('{"checkpoint": {}}')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        sys.executable, AGENTS / "scripted.py", "silent", cwd=tmp_path, env={"HOME": str(tmp_path)}, **pipes
    )
    order = TurnOrder(prompt="Wait.", timeout_seconds=200, idle_timeout_seconds=200)
    turn = asyncio.create_task(drive_acp(process, order, tmp_path, []))
    await asyncio.to_thread(cli.eventually, (tmp_path / "waiting").exists)
    turn.cancel()

    with pytest.raises(asyncio.CancelledError):
        await turn
    assert await process.wait() == 0
    assert json.loads((tmp_path / "sessions.json").read_text()) == {"talk-1": []}
