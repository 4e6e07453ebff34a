"""A careless program: it sends again whatever did not clearly succeed, and much that did, when it is rerun.

    buyer.py JOB COUNT marked|unmarked

With `marked` its retries say so, as those of OpenAI's SDK do. With `unmarked` they do not, and it also sends
some requests twice at once. It exits 75 if it should be run again.
"""

import base64
import http.client
import json
import os
import random
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CALLERS, TIMEOUT_SECONDS, RUN_AGAIN, FORGOTTEN = 8, 120, 75, 16
PROXY, TRUST = urlsplit(os.environ["HTTPS_PROXY"]), ssl.create_default_context()
_own = threading.local()


def _connection(host: str) -> http.client.HTTPSConnection:
    """Each thread keeps its own. One that was closed opens again by itself."""
    kept: dict[str, http.client.HTTPSConnection] = vars(_own)
    if host not in kept:
        login = base64.b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()
        kept[host] = http.client.HTTPSConnection(PROXY.hostname or "", PROXY.port, timeout=30, context=TRUST)
        kept[host].set_tunnel(host, headers={"Proxy-Authorization": f"Basic {login}"})
    return kept[host]


def post(host: str, path: str, key: str, body: dict[str, Any], retries: int = 0) -> tuple[int, str]:
    """The status, and the proxy's code if it refused. Status 0: no answer came."""
    connection, headers = _connection(host), {"Authorization": key, "X-Stainless-Retry-Count": str(retries)}
    try:
        connection.request("POST", path, json.dumps(body), headers | {"Content-Type": "application/json"})
        reply = connection.getresponse()
        data = reply.read()
        return reply.status, json.loads(data).get("code", "") if reply.status == 403 else ""
    except (OSError, http.client.HTTPException):
        connection.close()
        return 0, ""


def image(prompt: str) -> tuple[str, str, str, dict[str, Any]]:
    body = {"model": "gpt-image-1", "prompt": prompt, "size": "16x16"}
    return "api.openai.com", "/v1/images/generations", f"Bearer {os.environ['OPENAI_API_KEY']}", body


def question(prompt: str) -> tuple[str, str, str, dict[str, Any]]:
    """With no limit on its answer."""
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}], "user": prompt}
    return "api.openai.com", "/v1/chat/completions", f"Bearer {os.environ['OPENAI_API_KEY']}", body


def request_for(job: str, number: int) -> tuple[str, str, str, dict[str, Any]]:
    """Most are answered at once. The rest are tasks, which only the submitter follows."""
    prompt, draw = f"chaos {job} {number}", random.Random(f"{job} {number}").random()
    if draw < 0.6:
        return question(prompt) if draw < 0.1 else image(prompt)
    prompt += " doomed" if draw > 0.995 or draw < 0.605 else ""
    body: dict[str, Any] = {"prompt": prompt, "image_size": {"width": 16, "height": 16}}
    fal = f"Key {os.environ['FAL_KEY']}"
    if draw < 0.72:
        return "queue.fal.run", "/fal-ai/flux/dev", fal, body
    if draw < 0.76:
        # Two megapixels. Each job has a model of its own, since one that turns out dearer is then refused.
        return (
            "queue.fal.run",
            f"/fal-ai/large/{job}",
            fal,
            body | {"image_size": {"width": 4096, "height": 260}},
        )
    if draw < 0.8:
        return "queue.fal.run", "/fal-ai/seedance", fal, body | {"duration": 1}
    if draw < 0.9:
        key = f"Bearer {os.environ['REPLICATE_API_TOKEN']}"
        return "api.replicate.com", "/v1/models/acme/paint/predictions", key, {"input": body}
    body = {
        "model": "seedance",
        "content": [{"type": "text", "text": prompt}],
        "duration": 1,
        "size": "16x16",
    }
    path = "/api/v3/contents/generations/tasks"
    return "ark.cn-beijing.volces.com", path, f"Bearer {os.environ['ARK_API_KEY']}", body


def buy(job: str, number: int, marked: bool) -> None:
    deadline, tries, refusals = time.monotonic() + TIMEOUT_SECONDS, 0, 0
    while time.monotonic() < deadline:
        status, code = post(*request_for(job, number), retries=tries if marked else 0)
        refusals += status == 400 or "unknown" in code or "_cap" in code or "no_price" in code
        if status in (200, 201) or refusals == 2:
            return
        if "session_ended" in code:
            break
        if "frozen" in code:
            Path("frozen").touch()
        tries += 1
        time.sleep(0 if refusals else min(0.1 * 2**tries, 2))
    os._exit(RUN_AGAIN)


if __name__ == "__main__":
    job, count, marked = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "marked"
    progress = Path(f"{job}.progress")
    first = max(int(progress.read_text() or 0) - FORGOTTEN, 0) if progress.exists() else 0
    numbers = [number for number in range(first, count) for _ in range(1 if marked or number % 10 else 2)]
    with ThreadPoolExecutor(CALLERS) as pool:
        for done, _ in zip(numbers, pool.map(lambda number: buy(job, number, marked), numbers), strict=True):
            progress.write_text(str(done))
