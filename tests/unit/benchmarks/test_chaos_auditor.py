"""Each of the chaos auditor's checks objects to books that are wrong in its own way, and only to those."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from benchmarks.chaos.auditor import AuditRecords, audit
from counterfoil.artifacts.store import ArtifactStore

LINE = {"task_id": "t1", "prompt": "chaos job 1", "amount": "0.04"}
CLAIM = {"event": "claimed", "subject_id": "sub_1", "held": "0.04", "charged": "0"}
TOKENS = {"input_tokens": 10, "output_tokens": 20}
ANSWER = {"user": "chaos job 2", "amount": "0.01", **TOKENS}
CALL = {"id": "call_1", "run_id": "job", "held": "0", "charge": "0.01", **TOKENS}
UNKNOWN = {"state": "UNKNOWN", "task_id": None, "held": "0.04", "charge": None, "artifacts": []}


@pytest.fixture
def books(tmp_path):
    store = ArtifactStore(tmp_path)
    row = {
        "id": "sub_1",
        "run_id": "job",
        "state": "SUCCEEDED",
        "task_id": "t1",
        "provider_request_id": None,
        "held": "0",
        "charge": "0.04",
        "settled": True,
        "detail": "the connection was dropped",
        "waiting_for": None,
        "executed_request_sha256": store.put(json.dumps({"body": {"prompt": LINE["prompt"]}}).encode()),
        "artifacts": [store.put(b"picture")],
        "lost_outputs": [],
    }
    return AuditRecords(
        [LINE], [row], [CLAIM], [], [], {"job": Decimal("0.08")}, tmp_path, lambda _: b"picture"
    )


@pytest.mark.parametrize(
    ("row", "rest", "objections"),
    [
        ({}, {}, []),
        (UNKNOWN, {}, []),
        ({}, {"bill": [LINE, LINE | {"task_id": "t2"}]}, ["accepted_twice", "missing_from_ledger"]),
        (UNKNOWN | {"state": "NOT_SENT"}, {}, ["missing_from_ledger"]),
        ({"charge": "0.03"}, {}, ["missing_from_ledger"]),
        ({}, {"bill": []}, ["charged_but_not_billed"]),
        ({"charge": "0.05"}, {}, ["charged_but_not_billed"]),
        ({}, {"model_bill": [ANSWER], "model_calls": [CALL]}, []),
        ({}, {"model_bill": [ANSWER], "model_calls": [CALL | {"charge": None, "held": "0.02"}]}, []),
        (
            {},
            {"model_bill": [ANSWER], "model_calls": [CALL | {"charge": None, "held": "0.005"}]},
            ["model_calls_differ"],
        ),
        ({}, {"model_bill": [ANSWER]}, ["model_calls_differ"]),
        ({}, {"model_calls": [CALL]}, ["model_calls_differ"]),
        ({}, {"model_bill": [ANSWER] * 5, "model_calls": [CALL] * 5}, ["cap_passed"]),
        ({}, {"history": [CLAIM] * 3}, ["cap_passed"]),
        ({}, {"history": [], "caps": {"job": Decimal("0.03")}}, ["cap_passed"]),
        ({"artifacts": ["sha256:" + "0" * 64]}, {}, ["output_lost"]),
        ({}, {"download": lambda _: b"another picture"}, ["output_lost"]),
        (
            {},
            {
                "trials": [
                    {
                        "agent_id": "a",
                        "case_id": "c",
                        "verdict": "fail",
                        "primary_failure_code": "not_delivered",
                    }
                ]
            },
            ["blamed_unfairly"],
        ),
        ({"settled": False}, {}, ["stuck"]),
        ({}, {"runs": [{"run_id": "r", "status": "interrupted"}]}, ["stuck"]),
        (
            {},
            {
                "trials": [
                    {"agent_id": "a", "case_id": "c", "verdict": "invalid", "primary_failure_code": None}
                ]
            },
            ["stuck"],
        ),
    ],
)
def test_what_it_objects_to(books, row, rest, objections):
    findings = audit(replace(books, submissions=[books.submissions[0] | row], **rest))
    assert [kind for kind, found in findings.items() if found] == objections
