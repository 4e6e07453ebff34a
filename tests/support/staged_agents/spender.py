"""The careful agent, which first uses up a given number of tokens, or all that it can get."""

import os
import sys

import agent
import brisk

task, wanted, used = agent.read_task(), float(sys.argv[1]), 0
if task["phase"] == "PREPARE" and "GATE" in os.environ:
    brisk.wait_at_gate(task["agent_id"])
while task["phase"] == "PREPARE" and used < wanted:
    used += brisk.chat("thinker", "Think about the cup. " * 20, max_tokens=20)["usage"]["total_tokens"]
print(used)
agent.take_turn(task, "slow push-in")
