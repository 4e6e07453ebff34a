"""The careful agent, which waits at a gate in one phase. Its camera move is its name."""

import os
import urllib.request

import agent
import brisk  # noqa: F401

task = agent.read_task()
if (task["step"], task["phase"]) == ("product-clip", os.environ.get("PARK_IN")):
    urllib.request.urlopen(f"http://{os.environ['GATE']}/{task['agent_id']}")
agent.take_turn(task, f"move of {task['agent_id']}")
