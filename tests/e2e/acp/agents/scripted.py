"""An ACP agent that behaves in the manner that its argument names. It shares no code with the driver."""

import json
import os
import signal
import sys
import time
from pathlib import Path

MANNER = sys.argv[1]
# Written only on a clean exit, as by an agent that flushes its state last.
MEMORY = Path.home() / "sessions.json"
OFFERS = {
    "resumes": {"loadSession": True, "sessionCapabilities": {"resume": {}, "close": {}}},
    "loads": {"loadSession": True},
    "falls-back": {"loadSession": True, "sessionCapabilities": {"resume": {}}},
    "forgets": {"loadSession": True, "sessionCapabilities": {"resume": {}}},
    "silent": {"sessionCapabilities": {"close": {}}},
    "babbles": {"sessionCapabilities": {"close": {}}},
    "offers-nonsense": {"loadSession": [], "sessionCapabilities": "all"},
}
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_always", "allow_once")
]


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    return json.loads(line) if line else None


class Agent:
    def __init__(self):
        self.sessions = json.loads(MEMORY.read_text()) if MEMORY.exists() else {}
        self.session = self.servers = None

    def update(self, kind, **fields):
        params = {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}}
        send(method="session/update", params=params)

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def ask(self, method, **params):
        send(id="question", method=method, params={"sessionId": self.session, **params})
        return receive()

    def ask_permission(self):
        return self.ask("session/request_permission", toolCall={"toolCallId": "rm"}, options=OPTIONS)

    def initialize(self, _):
        if MANNER == "mute":
            signal.pause()
        return {
            "protocolVersion": 99 if MANNER == "from-the-future" else 1,
            "agentCapabilities": OFFERS.get(MANNER, {}),
            "agentInfo": {"name": "scripted", "version": "1.2"},
        }

    def new(self, params):
        if MANNER == "logged-out":
            raise Refusal(-32000, "Please log in")
        assert Path(params["cwd"]).samefile(".")
        self.session, self.servers = f"talk-{len(self.sessions) + 1}", params["mcpServers"]
        self.sessions[self.session] = []
        return {} if MANNER == "nameless" else {"sessionId": self.session}

    def resume(self, params):
        if MANNER in ("falls-back", "forgets") or params["sessionId"] not in self.sessions:
            raise Refusal(-32002, "No such session")
        self.session = params["sessionId"]
        return {}

    def load(self, params):
        if MANNER == "forgets":
            raise Refusal(-32002, "No such session")
        self.session = params["sessionId"]
        # More than a turn may print.
        for _ in range(9):
            self.say("Replayed." * 120_000)
        for said in self.sessions[self.session]:
            self.say(said)
        return {}

    def close(self, _):
        return {}

    def prompt(self, params):
        task = json.loads(Path("task.json").read_text())
        Path("answer.md").write_text(params["prompt"][0]["text"])
        ending = {"phase": "STEP_COMPLETE", "self_assessment": "Done."}
        Path("checkpoint.json").write_text(json.dumps(task["checkpoint"] | ending))
        return {"stopReason": getattr(self, MANNER.replace("-", "_"), self.count)() or "end_turn"}

    def count(self):
        said = self.sessions[self.session]
        said.append(f"Answer {len(said) + 1}.")
        self.say(said[-1])

    def busy(self):
        print("A line for the log.", file=sys.stderr)
        self.say("First I will look.")
        self.update("tool_call", toolCallId="look", title="Look", rawOutput="x" * 1_000_000)
        self.update("a_kind_from_next_year", novelty=True)
        self.ask_permission()
        self.ask("fs/read_text_file", path="answer.md")
        for word in ["It ", "is ", *["so "] * 60_000, "fine."]:
            self.say(word)
        self.session, own = "a-subagent", self.session
        self.say("Not the answer.")
        self.session = own

    def has_tools(self):
        (server,) = self.servers
        variables = {each["name"]: each["value"] for each in server["env"]}
        differing = [name for name, value in variables.items() if os.environ.get(name) != value]
        self.say(json.dumps(server | {"env": sorted(variables), "differing": differing}))

    def refuses(self):
        return "refusal"

    def errs(self):
        raise Refusal(-32603, "The model is \x1b[31mgone")

    def babbles(self):
        print('{"jsonrpc": "2.0", "result": NaN}', flush=True)
        receive()

    def dies(self):
        print('{"jsonrpc": "2.0", "meth', end="", flush=True)
        sys.exit("Out of memory")

    def floods(self):
        while True:
            self.update("tool_call", toolCallId="more", title="x" * 100_000)

    def never_ends_a_line(self):
        while True:
            sys.stdout.write("x" * 100_000)

    def floods_stderr(self):
        while True:
            sys.stderr.write("x" * 100_000)

    def silent(self):
        Path("waiting").touch()
        assert receive()["method"] == "session/cancel"
        self.ask_permission()
        return "cancelled"

    def endless(self):
        while True:
            self.say("Still here. ")
            time.sleep(0.1)


def main():
    if MANNER == "exits":
        sys.exit("No such option")
    agent = Agent()
    while request := receive():
        if "id" in request:
            try:
                serve = getattr(agent, request["method"].removeprefix("session/"))
                send(id=request["id"], result=serve(request["params"]))
            except Refusal as refusal:
                send(id=request["id"], error={"code": refusal.args[0], "message": refusal.args[1]})
    MEMORY.write_text(json.dumps(agent.sessions))


main()
