import os
from contextlib import ExitStack

import httpx
import httpx2
import pytest
import requests

from scripts.local_servers import Practice


@pytest.fixture(scope="package")
def running_provider():
    with Practice(key="practice-key") as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture
def rerouted(provider, monkeypatch):
    """Sends whatever any HTTP library asks of a host to the practice provider instead."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for library in (httpx, httpx2):
        monkeypatch.setattr(library.HTTPTransport, "handle_request", reroute(library, provider.url))
    send = requests.adapters.HTTPAdapter.send

    def send_locally(adapter, request, **options):
        request.headers["X-Forwarded-Host"] = httpx.URL(request.url).host
        request.url = provider.url + request.path_url
        return send(adapter, request, **options)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_locally)
    return provider


def reroute(library, address):
    handle = library.HTTPTransport.handle_request

    def handle_locally(transport, request):
        local = library.Request(
            request.method,
            address + request.url.raw_path.decode(),
            headers={
                **request.headers,
                "host": address.removeprefix("http://"),
                "x-forwarded-host": request.url.host,
            },
            stream=request.stream,
            extensions=request.extensions,
        )
        return handle(transport, local)

    return handle_locally


@pytest.fixture
def web(rerouted):
    """A plain client that carries the key as a bearer token."""
    with httpx.Client(headers={"Authorization": f"Bearer {rerouted.key}"}, timeout=60) as client:
        yield client


@pytest.fixture
def start_provider():
    """Starts a provider with options of its own, and gives it with a client that calls it directly."""
    with ExitStack() as stack:

        def start(**options):
            provider = stack.enter_context(Practice(**options))
            return provider, stack.enter_context(httpx.Client(base_url=provider.url, trust_env=False))

        yield start
