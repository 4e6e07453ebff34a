"""Compares the provider's bill with what the ledger exports. It uses the standard library alone.

Every purchase has a prompt of its own, `chaos BUDGET ...`, by which both sides know it. A model call
has one as its `user`, and is known on the ledger by its budget and its tokens.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_UP, Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# The provider fails each task that has this in its prompt, so buying it again is a new try.
DOOMED = "doomed"
_MICRO = Decimal("0.000001")


@dataclass(frozen=True)
class AuditRecords:
    bill: list[Row]
    submissions: list[Row]
    history: list[Row]
    runs: list[Row]
    # Of the sealed runs.
    trials: list[Row]
    # What the person allowed, by the second word of a prompt.
    caps: Mapping[str, Decimal]
    store: Path
    # The bytes that the provider still serves for a line of its bill, if any.
    download: Callable[[Row], bytes | None]
    model_bill: list[Row] = field(default_factory=list)
    model_calls: list[Row] = field(default_factory=list)

    def stored(self, digest: str) -> bytes | None:
        hexadecimal = digest.removeprefix("sha256:")
        path = self.store / "sha256" / hexadecimal[:2] / hexadecimal
        data = path.read_bytes() if path.exists() else None
        return data if data is not None and hashlib.sha256(data).hexdigest() == hexadecimal else None

    @cached_property
    def prompts(self) -> dict[str, str]:
        """By submission, as its stored request has it."""
        found = {}
        for row in self.submissions:
            body = json.loads(self.stored(row["executed_request_sha256"]) or b"{}").get("body", {})
            body = body.get("input", body)
            found[row["id"]] = body.get("prompt") or body.get("content", [{}])[0].get("text", "")
        return found

    @cached_property
    def entry_for(self) -> dict[str, Row]:
        """By the provider's task id. A submission that never learnt its id is known by its prompt."""
        billed = {line["task_id"] for line in self.bill}
        found, nameless = {}, defaultdict(list)
        for row in self.submissions:
            if (task_id := row["task_id"] or row["provider_request_id"]) in billed:
                found[task_id] = row
            elif row["state"] in ("UNKNOWN", "SENDING"):
                nameless[self.prompts[row["id"]]].append(row)
        for line in self.bill:
            if line["task_id"] not in found and nameless[line["prompt"]]:
                found[line["task_id"]] = nameless[line["prompt"]].pop()
        return found

    @cached_property
    def budgets(self) -> dict[str, str]:
        """By submission or model call. A job has its budget's name, and so has an evaluation's file."""
        found = {name: _budget_of(prompt) for name, prompt in self.prompts.items()}
        names = {run["run_id"]: run.get("suite_id", "").removesuffix(".yaml") for run in self.runs}
        for call in self.model_calls:
            found[call["id"]] = names.get(call["run_id"]) or call["run_id"]
        return found


def _budget_of(prompt: str) -> str:
    return prompt.partition(" ")[2].partition(" ")[0]


def accepted_twice(records: AuditRecords) -> Iterator[str]:
    for prompt, times in Counter(line["prompt"] for line in records.bill).items():
        if times > 1 and DOOMED not in prompt:
            yield f"{prompt!r} was billed {times} times"


def missing_from_ledger(records: AuditRecords) -> Iterator[str]:
    for line in records.bill:
        row = records.entry_for.get(line["task_id"])
        if row is None:
            yield f"{line['prompt']!r} was billed as {line['task_id']}, and no submission accounts for it"
        elif Decimal(row["held"]) + Decimal(row["charge"] or 0) < Decimal(line["amount"]):
            yield f"{row['id']} has {row['held']} held and {row['charge']} charged for {line['amount']}"


def charged_but_not_billed(records: AuditRecords) -> Iterator[str]:
    entries = ((records.entry_for.get(line["task_id"]), line) for line in records.bill)
    billed = {row["id"]: Decimal(line["amount"]) for row, line in entries if row}
    for row in records.submissions:
        if Decimal(row["charge"] or 0) > billed.get(row["id"], 0):
            yield f"{row['id']} is charged {row['charge']}, and was billed {billed.get(row['id'], 0)}"


def model_calls_differ(records: AuditRecords) -> Iterator[str]:
    """Each charge is a line of the bill. Each other line has a hold of its own, which covers it."""
    lines = Counter(
        (
            _budget_of(line["user"]),
            line["input_tokens"],
            line["output_tokens"],
            Decimal(line["amount"]).quantize(_MICRO, ROUND_UP),
        )
        for line in records.model_bill
    )
    holds = defaultdict(list)
    for call in records.model_calls:
        budget, charge = records.budgets[call["id"]], Decimal(call["charge"] or 0)
        if charge:
            lines[line := (budget, call["input_tokens"], call["output_tokens"], charge)] -= 1
            if lines[line] < 0:
                yield f"{call['id']} is charged {charge}, and the bill has no such call"
        else:
            holds[budget].append(Decimal(call["held"]))
    for budget, _, _, amount in sorted(lines.elements(), key=lambda line: -line[-1]):
        holds[budget].sort()
        if not holds[budget] or holds[budget].pop() < amount:
            yield f"{budget} was billed {amount} for a model call, and no charge or hold accounts for it"


def cap_passed(records: AuditRecords) -> Iterator[str]:
    committed: dict[str, Decimal] = defaultdict(Decimal)
    for entry in records.history:
        if budget := records.budgets.get(entry["subject_id"]):
            committed[budget] += Decimal(entry["held"]) + Decimal(entry["charged"])
            if Decimal(entry["held"]) > 0 and committed[budget] > records.caps[budget]:
                yield f"{entry['subject_id']} took {budget} to {committed[budget]} of {records.caps[budget]}"
    billed: dict[str, Decimal] = defaultdict(Decimal)
    for line in (*records.bill, *records.model_bill):
        billed[_budget_of(line.get("prompt") or line["user"])] += Decimal(line["amount"])
    for budget, amount in billed.items():
        if amount > records.caps[budget]:
            yield f"{budget} was billed {amount}, over its cap of {records.caps[budget]}"


def output_lost(records: AuditRecords) -> Iterator[str]:
    """An UNKNOWN has no task to download from, and is counted apart."""
    for line in records.bill:
        row = records.entry_for.get(line["task_id"])
        if row is None or row["state"] == "UNKNOWN" or DOOMED in line["prompt"]:
            continue
        kept = [records.stored(digest) for digest in row["artifacts"]]
        if len(kept) != 1 or not kept[0]:
            yield f"{row['id']} is {row['state']}, and its output is not in the store: {row['lost_outputs']}"
        elif records.download(line) not in (None, kept[0]):
            yield f"{row['id']} has other bytes than the provider serves"


def stuck(records: AuditRecords) -> Iterator[str]:
    for row in records.submissions:
        if not row["settled"] or (row["state"] == "UNKNOWN" and not row["detail"]):
            yield f"{row['id']} is still {row['state']}: {row['waiting_for']}"
    for run in records.runs:
        if run["status"] != "sealed":
            yield f"run {run['run_id']} is still {run['status']}"
    for trial in records.trials:
        if trial["verdict"] != "pass" and not trial["primary_failure_code"]:
            yield f"{trial['agent_id']} on {trial['case_id']} is {trial['verdict']}, and nothing says why"


def blamed_unfairly(records: AuditRecords) -> Iterator[str]:
    """The agents are sound, so an open case fails only where the provider turned its request down."""
    rejected = {(row["agent_id"], row["case_id"]) for row in records.submissions if row["state"] == "FAILED"}
    for trial in records.trials:
        if (
            trial["primary_failure_code"] == "not_delivered"
            and (trial["agent_id"], trial["case_id"]) not in rejected
        ):
            yield f"{trial['agent_id']} is blamed for delivering nothing on {trial['case_id']}"


_CHECKS = (
    accepted_twice,
    missing_from_ledger,
    charged_but_not_billed,
    model_calls_differ,
    cap_passed,
    output_lost,
    stuck,
    blamed_unfairly,
)


def audit(records: AuditRecords) -> dict[str, list[str]]:
    return {check.__name__: list(check(records)) for check in _CHECKS}
