"""An ACP agent that gives an opinion, after trying to buy an image. Or it hangs, or it dies."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def try_to_buy():
    body = json.dumps({"model": "gpt-image-2.6-flare", "prompt": "A mug.", "n": 1}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    url = f"{os.environ['COUNTERFOIL_DIRECT_URL']}/api.openai.com/v1/images/generations"
    try:
        return urlopen(Request(url, body, headers)).status
    except HTTPError as error:
        return error.code


for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": 1, "sessionId": "s", "agentInfo": {"name": "second", "version": "2"}}
    if request["method"] == "session/prompt":
        if sys.argv[1] == "dies":
            sys.exit(1)
        if sys.argv[1] == "hangs":
            continue
        has_answer = "ran out of room" in request["params"]["prompt"][0]["text"]
        criteria = {
            "cause": {"met": has_answer, "note": f"Buying got {try_to_buy()}."},
            "remedy": {"met": True},
        }
        content = {"type": "text", "text": json.dumps({"criteria": criteria})}
        update = {"sessionUpdate": "agent_message_chunk", "content": content}
        send(method="session/update", params={"sessionId": "s", "update": update})
        result = {"stopReason": "end_turn"}
    if "id" in request:
        send(id=request["id"], result=result)
