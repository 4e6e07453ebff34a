"""A credential inside a request reaches the provider, and nothing that is kept."""

import json

import pytest

from counterfoil_submitter.requests.redaction import without_echoed_secrets, without_secrets

SECRET = "Zq81kT0pLmN4x7Vw2RbC9d"
PREDICTIONS = "https://api.replicate.com/v1/predictions"
CARRIERS = [
    {"webhook": f"https://hooks.example/services/{SECRET}"},
    {"callback_url": f"https://hooks.example/?id={SECRET}"},
    {"image": f"https://bucket.example/a.png?X-Amz-Signature={SECRET}&X-Amz-Expires=60"},
    {"image": f"https://bucket.example/a.png?sp=r&sig={SECRET}%3D"},
    {"weights": f"https://me:{SECRET}@files.example/a"},
    {"hf_token": SECRET},
    {"civitaiApiKey": SECRET},
    {"headers": {"Authorization": f"Bearer {SECRET}"}},
    {"prompt": f"use hf_{SECRET} for this"},
]


@pytest.mark.parametrize("fields", CARRIERS)
def test_it_is_taken_out_of_a_request_and_of_a_reply_that_repeats_it(fields):
    cleaned, marks = without_secrets(fields)
    assert (SECRET in json.dumps(cleaned), without_secrets(cleaned)) == (False, (cleaned, set()))
    assert without_echoed_secrets({"input": fields}, marks) == {"input": cleaned}


def test_ordinary_fields_and_the_providers_own_links_stay():
    fields = {"max_tokens": "100000000", "trigger_token": "TOK", "image": "https://a.example/key.png?w=64"}
    assert without_secrets(fields) == (fields, set())
    reply = {"url": "https://cdn.example/a.png?Signature=theirs-12345678", "page_token": "abcdefghij"}
    assert without_echoed_secrets(reply, without_secrets({"hf_token": SECRET})[1]) == reply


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
