"""The proxy's own certificate authority, and a certificate for each host that it intercepts."""

import os
import ssl
import tempfile
from datetime import timedelta
from pathlib import Path

from counterfoil import clock
from counterfoil.artifacts.durable import write_durably
from counterfoil.serving.auth.certificates import Issuer, new_authority

_LEAF_LIFETIME = timedelta(days=90)
_CONTEXT_CACHE_SIZE = 256


class ProxyAuthority:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            write_durably(path, new_authority("proxy"))
        self._issuer = Issuer(path.read_bytes())
        self._contexts: dict[tuple[str, int], ssl.SSLContext] = {}
        self.pem = self._issuer.pem

    def context_for(self, host: str) -> ssl.SSLContext:
        # A certificate is used for a month at most, so none runs out in a process that lives long.
        wanted = (host, clock.now().month)
        if wanted not in self._contexts:
            if len(self._contexts) >= _CONTEXT_CACHE_SIZE:
                self._contexts.clear()
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            _load(context, self._issuer.issue(host, _LEAF_LIFETIME))
            self._contexts[wanted] = context
        return self._contexts[wanted]


def _load(context: ssl.SSLContext, pem: bytes) -> None:
    """The library reads only from a path. Where it can, that is memory: a full disk must be explained too."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("leaf"), "wb", buffering=0) as file:  # noqa: PTH123
            file.write(pem)
            context.load_cert_chain(f"/dev/fd/{file.fileno()}")
        return
    with tempfile.NamedTemporaryFile(buffering=0) as named:
        named.write(pem)
        context.load_cert_chain(named.name)
