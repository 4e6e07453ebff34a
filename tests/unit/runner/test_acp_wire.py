"""What an ACP agent prints beside its messages."""

import asyncio
import json
import sys

import pytest

from counterfoil.runner.drivers.acp import drive_acp
from counterfoil.v1 import run_pb2
from counterfoil.v1.runner_pb2 import TurnOrder

AGENT = """
import json, sys
results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
for line in sys.stdin:
    call = json.loads(line)
    result = results.get(call["method"], {"stopReason": "end_turn"})
    print(sys.argv[1] + json.dumps({"jsonrpc": "2.0", "id": call.get("id"), "result": result}), flush=True)
"""


async def turn_of(folder, code, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, *arguments, **pipes)
    order = TurnOrder(prompt="Go.", timeout_seconds=200, idle_timeout_seconds=200)
    return await drive_acp(process, order, folder, [])


@pytest.mark.parametrize(
    "noise", ["Using stored credentials.\n", '{"level": 30}\n', "[1/3]\n", "\x1b[2KLoading "]
)
async def test_a_line_that_is_not_acp_is_logged_and_passed_over(tmp_path, noise):
    transcript = await turn_of(tmp_path, AGENT, noise)
    events = map(json.loads, transcript.logs["events.jsonl"].splitlines())
    assert [each["unreadable"] for each in events if "unreadable" in each] == [noise.rstrip("\n")] * 3
    assert transcript.ending == run_pb2.ENDING_COMPLETED


async def test_an_agent_that_only_prints_its_usage_is_quoted(tmp_path):
    transcript = await turn_of(tmp_path, "print('Usage: agent --acp')")
    assert transcript.ending == run_pb2.ENDING_ACP_ERROR
    assert transcript.detail.endswith("before it had a session: Usage: agent --acp")
