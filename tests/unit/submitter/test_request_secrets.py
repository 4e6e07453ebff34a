"""A credential inside a request or a reply is not stored."""

import json

import pytest

from counterfoil_submitter.requests.redaction import without_echoed_secrets, without_secrets
from tests.support.request_secrets import CARRIERS, SECRET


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
