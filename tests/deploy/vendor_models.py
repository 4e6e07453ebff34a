"""One scripted model behind Anthropic's, OpenAI's and Google's own APIs: it runs a command, then answers."""

import json
from urllib.parse import urlsplit

from tests.support.model_servers import Loopback

MODELS = ("claude-sonnet-5-5", "gpt-5.6-sol", "gemini-3.8-flash")
ANSWER = "It is done."


def _stream(events):
    """Anthropic and OpenAI name each event by its type."""
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    return 200, "text/event-stream", text


def _json(content, status=200):
    return status, "application/json", json.dumps(content)


class VendorModels(Loopback):
    def __init__(self, command):
        self._command = command
        # By API: the bodies of the requests that offered tools.
        self.asked = {"anthropic": [], "openai": [], "gemini": []}
        self.unknown = []

    def answer(self, request):
        path = urlsplit(request.path).path
        if request.command == "GET":
            listed = {"data": [{"id": name} for name in MODELS], "models": [{"name": f"models/{MODELS[2]}"}]}
            return _json(listed | {"id": path.rpartition("/")[2]})
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if path.endswith(("count_tokens", "countTokens")):
            return _json({"input_tokens": 100, "totalTokens": 100})
        if path == "/v1/messages":
            return self._anthropic(body)
        if path == "/v1/responses":
            return self._openai(body)
        if path.lower().endswith("generatecontent"):
            return self._gemini(body, streams="stream" in path)
        self.unknown.append(path)
        return _json({}, 404)

    def _call_id(self, api, body):
        """Every other request that offers tools gets a call. The rest ask for such things as a title."""
        # Codex offers them in an item of its input.
        if not (body.get("tools") or any("tools" in item for item in body.get("input", []))):
            return None
        self.asked[api].append(body)
        return f"call_{len(self.asked[api])}" if len(self.asked[api]) % 2 else None

    def _anthropic(self, body):
        if call_id := self._call_id("anthropic", body):
            block = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": self._command})}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": ANSWER}
        usage, stop = {"input_tokens": 100, "output_tokens": 10}, "tool_use" if call_id else "end_turn"
        message = {"id": f"msg_{len(self.asked['anthropic'])}", "type": "message", "role": "assistant"}
        message |= {"model": body["model"], "content": [], "usage": usage}
        if not body.get("stream"):
            return _json(message | {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"})
        return _stream(
            [
                {"type": "message_start", "message": message},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
                {"type": "message_stop"},
            ]
        )

    def _openai(self, body):
        if call_id := self._call_id("openai", body):
            # Codex's one tool runs JavaScript, which calls the others.
            script = f"await tools.exec_command({json.dumps({'cmd': self._command, 'login': False})});"
            item = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": script}
        else:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": ANSWER}],
            }
        response = {"id": f"resp_{len(self.asked['openai'])}", "model": body["model"], "output": [item]}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return _stream(
            [
                {"type": "response.created", "response": response | {"output": []}},
                {"type": "response.output_item.done", "output_index": 0, "item": item},
                {
                    "type": "response.completed",
                    "response": response | {"status": "completed", "usage": usage},
                },
            ]
        )

    def _gemini(self, body, streams):
        call = {"functionCall": {"name": "run_shell_command", "args": {"command": self._command}}}
        part = call if self._call_id("gemini", body) else {"text": ANSWER}
        reply = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
        }
        return _stream([reply]) if streams else _json(reply)
