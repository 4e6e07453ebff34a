"""Reads the ledger, page by page, and records consent in it."""

import getpass
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from counterfoil.identity import random_id
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission, Visit


def pages(call: Any, request: Any) -> Iterator[Any]:
    while True:
        page = call(request)
        yield page
        if not page.next_token:
            return
        request.page.token = page.next_token


def submissions(connection: Connection, wanted: pb.Filter) -> Iterator[Submission]:
    for page in pages(connection.ledger.ListSubmissions, pb.ListSubmissionsRequest(filter=wanted)):
        yield from page.submissions


def refusals(connection: Connection, wanted: pb.Filter) -> Iterator[Refusal]:
    for page in pages(connection.ledger.ListRefusals, pb.ListRefusalsRequest(filter=wanted)):
        yield from page.refusals


def visits(connection: Connection, wanted: pb.Filter) -> Iterator[Visit]:
    for page in pages(connection.ledger.ListVisits, pb.ListVisitsRequest(filter=wanted)):
        yield from page.visits


def model_calls(connection: Connection, wanted: pb.Filter) -> Iterator[ModelCall]:
    for page in pages(connection.ledger.ListModelCalls, pb.ListModelCallsRequest(filter=wanted)):
        yield from page.model_calls


def entries(connection: Connection) -> Iterator[pb.Entry]:
    for page in pages(connection.ledger.ListEntries, pb.ListEntriesRequest()):
        yield from page.entries


def balance_of(connection: Connection, subject: str) -> pb.Balance | None:
    return next(iter(connection.ledger.GetBalances(pb.GetBalancesRequest(subject=subject)).balances), None)


def new_decision(
    by: str | None, reason: str = "", evidence_digest: str = "", evidence_file: Path | None = None
) -> pb.Decision:
    """By the named person, or else by whoever is logged in."""
    if by is None:
        try:
            by = getpass.getuser()
        except (KeyError, OSError):
            # Containers often run as a user that has a number and no name.
            by = f"uid {os.getuid()}"
    name = os.fsencode(evidence_file.name).decode(errors="replace") if evidence_file else ""
    return pb.Decision(
        id=random_id("dec"), decided_by=by, reason=reason, evidence_digest=evidence_digest, evidence_name=name
    )


def authorize(connection: Connection, authorization: pb.Authorization, decision: pb.Decision) -> pb.Balance:
    return connection.ledger.Authorize(
        pb.AuthorizeRequest(decision=decision, authorization=authorization)
    ).balance
