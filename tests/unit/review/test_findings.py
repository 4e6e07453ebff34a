"""What a reviewer's answer must look like."""

import json

import pytest

from counterfoil.errors import CounterfoilError
from counterfoil.formats.rubric import Findings
from counterfoil.worker.reviewers.model import read_reply

FINDINGS = '{"criteria": {"sharp": {"met": false, "note": "Blurred."}}}'


def reply(content, ending="stop"):
    choice = {"message": {"content": content}, "finish_reason": ending}
    return json.dumps({"model": "critic-2026-01", "choices": [choice]}).encode()


@pytest.mark.parametrize(
    "content", [FINDINGS, f"```json\n{FINDINGS}\n```", f"<think>Hm.</think>\n{FINDINGS}"]
)
def test_findings_are_read_as_models_write_them(content):
    findings, model = read_reply(reply(content), Findings)
    assert (findings.criteria["sharp"].met, model) == (False, "critic-2026-01")


@pytest.mark.parametrize(
    "body",
    [
        reply(f"The plan says: {FINDINGS}"),
        reply(FINDINGS, "length"),
        reply(FINDINGS.replace("false", '"no"')),
        reply(None),
        b"<html>",
    ],
)
def test_anything_else_is_a_failure_and_no_finding(body):
    with pytest.raises(CounterfoilError):
        read_reply(body, Findings)
