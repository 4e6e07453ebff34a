"""Output links that lead to the store, for an SDK that ignores proxies and would fetch its own."""

import json
import re
from collections.abc import Iterable

from counterfoil.v1.purchase_pb2 import Output
from counterfoil_submitter.proxy.sessions import DIRECT_PREFIX
from counterfoil_submitter.requests.bodies import Body

# Replicate's SDK takes an output for a file only if its link begins so.
SCHEME = "https://"
_LONGEST_BYTES = 1024
_DETOUR = re.compile(rf"{SCHEME}[\w.:\[\]-]{{1,300}}{DIRECT_PREFIX}[\w.%~-]{{1,300}}/".encode())


def with_detours(reply: bytes, outputs: Iterable[Output], direct_base: str) -> bytes:
    """A JSON reply, with the link of each stored output under `direct_base`."""
    stored = {output.url for output in outputs if output.digest and output.url.startswith(SCHEME)}

    def lead(value: object) -> object:
        if isinstance(value, dict):
            return {name: lead(child) for name, child in value.items()}
        if isinstance(value, list):
            return [lead(child) for child in value]
        if isinstance(value, str) and value in stored:
            return f"{direct_base}/{value.removeprefix(SCHEME)}"
        return value

    return json.dumps(lead(json.loads(reply))).encode() if stored else reply


def is_detour(url: str) -> bool:
    return bool(_DETOUR.match(url.encode()))


def without_detours(body: Body) -> Body:
    """With the provider's own links again: it could not fetch ours, and must not see a session's token."""
    restored, tail = Body(), b""
    for piece in body.pieces():
        clean = _DETOUR.sub(SCHEME.encode(), tail + piece)
        restored.append(clean[:-_LONGEST_BYTES])
        tail = clean[-_LONGEST_BYTES:]
    restored.append(tail)
    return restored
