"""The careful agent, which waits at a gate in one phase. Its camera move is its name."""

import os

import agent
import brisk

task = agent.read_task()
if (task["step"], task["phase"]) == ("product-clip", os.environ.get("PARK_IN")):
    brisk.wait_at_gate(task["agent_id"])
agent.take_turn(task, f"move of {task['agent_id']}")
