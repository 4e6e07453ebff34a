"""An ACP agent's events, as the lines of a trial's page."""

import json
import re

from counterfoil_console.conversation import lines_of_events
from counterfoil_console.rendering import environment_for


def test_a_conversation_has_its_messages_and_each_tool_call_once():
    def update(seconds, kind, **fields):
        return {
            "seconds": seconds,
            "from": "agent",
            "message": {"params": {"update": {"sessionUpdate": kind, **fields}}},
        }

    prompt = {"method": "session/prompt", "params": {"prompt": [{"type": "text", "text": "Film it."}]}}
    events = [
        {"seconds": 0, "from": "host", "message": prompt},
        update(
            1, "tool_call", toolCallId="a", title="Read", status="pending", rawInput={"path": "task.json"}
        ),
        update(
            2, "tool_call_update", toolCallId="a", status="completed", content=[{"content": {"text": "{}"}}]
        ),
        update(3, ["not", "a", "kind"], content=7),
        update(4, "agent_message_chunk", content={"text": "好"}),
    ]
    lines = lines_of_events("\n".join(map(json.dumps, events)) + '\n{"cut')
    assert [(line.kind, line.seconds, line.text, line.status) for line in lines] == [
        ("prompt", 0, "Film it.", ""),
        ("tool", 1, "Read", "completed"),
        ("agent", 4, "好", ""),
    ]
    assert lines[1].details == {"Input": '{\n  "path": "task.json"\n}', "Output": "{}"}
    environment = environment_for()
    shown = environment.get_template("timeline.html").module.line(lines[1], None)
    assert re.search(r"Tool: <b>Read</b>.*completed.*Input.*task\.json.*Output", shown, re.DOTALL)


def test_deeply_nested_json_is_shown_at_about_its_own_size():
    nested = "[" * 300 + "0," * 1000 + "0" + "]" * 300
    update = {"sessionUpdate": "tool_call", "rawInput": json.loads(nested)}
    (line,) = lines_of_events(json.dumps({"message": {"params": {"update": update}}}))
    assert len(line.details["Input"]) < 2 * len(nested)
