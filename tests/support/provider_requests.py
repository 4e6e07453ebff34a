"""Plain requests to buy with, and a small server for the replies that the practice provider never gives."""

import json
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from counterfoil.v1.ledger_pb2 import GetSubmissionRequest

IMAGES = "https://api.openai.com/v1/images/generations"
QUEUE = "https://queue.fal.run"
VIDEO_MODEL = "fal-ai/kling-video/x"
VIDEO = {"prompt": "waves", "duration": "1", "image_size": {"width": 64, "height": 64}}


def buy_image(buyer, headers=None, **fields):
    body = {"model": "gpt-image-1", "prompt": "a hill", "size": "32x32"} | fields
    return buyer.http.post(IMAGES, json=body, headers=buyer.auth("openai") | (headers or {}))


def buy_video(buyer, base=QUEUE, **fields):
    return buyer.http.post(f"{base}/{VIDEO_MODEL}", json=VIDEO | fields, headers=buyer.auth("fal"))


def ask_and_hold_on(buyer, **fields):
    """Sends a video request, and gives its open connection for the test to close."""
    direct = urlsplit(buyer.access.direct_url)
    connection = HTTPConnection(direct.netloc)
    connection.request("POST", f"{direct.path}/queue.fal.run/{VIDEO_MODEL}", json.dumps(VIDEO | fields))
    return closing(connection)


def reason(response):
    """The code of one of our own 403s, which has the shape that every SDK can show and none retries."""
    body = response.json()
    assert (response.status_code, response.headers["x-should-retry"]) == (403, "false")
    assert body["detail"] == body["message"] == body["error"]["message"]
    return body["code"].removeprefix("counterfoil_")


def is_frozen(services, submission):
    return bool(services.ledger.GetSubmission(GetSubmissionRequest(id=submission.id)).freezes)


def eventually(look):
    """For a change that no call can wait for. The test's own time limit ends a wait in vain."""
    while not (seen := look()):
        time.sleep(0.02)
    return seen


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.at = time.monotonic()
        self.server.seen.append(self)
        self.close_connection = True
        if (answer := self.server.answer(self)) is None:
            return
        status, body, *headers = answer
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "Connection": "close", **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = _answer  # noqa: N815

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer(request)` gives a status, a body and perhaps headers, or None to say nothing more."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.seen = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
