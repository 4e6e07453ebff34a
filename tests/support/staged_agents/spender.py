"""The careful agent, which first uses up a given number of tokens, or all that it can get."""

import os
import sys
import urllib.request

import agent
import openai

task, wanted, used = agent.read_task(), float(sys.argv[1]), 0
client = openai.OpenAI()
if task["phase"] == "PREPARE" and "GATE" in os.environ:
    urllib.request.urlopen(f"http://{os.environ['GATE']}/{task['agent_id']}")
while task["phase"] == "PREPARE" and used < wanted:
    messages = [{"role": "user", "content": "Think about the cup. " * 20}]
    used += client.chat.completions.create(
        model="thinker", messages=messages, max_tokens=20
    ).usage.total_tokens
print(used)
agent.take_turn(task, "slow push-in")
