"""A credential inside a request reaches the provider, and nothing that is kept."""

import json

import pytest

from tests.support.request_secrets import CARRIERS, SECRET

PREDICTIONS = "https://api.replicate.com/v1/predictions"


@pytest.mark.parametrize("status", [201, 422, 502])
def test_no_file_of_the_home_has_it(services, serve, status):
    secret = f"{SECRET}{status}"
    sent = json.loads(json.dumps({"version": "1", "input": {"all": CARRIERS}}).replace(SECRET, secret))

    def answer(request):
        state = "starting" if request.command == "POST" else "failed"
        words = f"{secret} does not open {sent['input']['all'][3]['image']}"
        return (
            (status, words.encode())
            if status == 502
            else (status, sent | {"id": "t", "status": state, "error": words})
        )

    upstream = serve(answer)
    guard = services.attach(upstream=upstream.url).guard()
    guard.http.post(f"{PREDICTIONS}?token={secret}", json=sent)
    (submission,) = guard.settled()
    assert (json.loads(upstream.seen[0].body), "does not open" in submission.detail) == (sent, True)
    files = [path for path in services.folder.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
