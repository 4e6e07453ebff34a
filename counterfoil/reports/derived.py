"""Derives a folder's gates and reports again, and names those that come out otherwise."""

import json
from typing import Any

from counterfoil.identity import digest_of_bytes
from counterfoil.reports import layout
from counterfoil.reports.folder import RunFolder, run_in
from counterfoil.reports.rereading import Kind, Rereader
from counterfoil.reports.summary import json_report, written_by
from counterfoil.reports.writing import FORMATS
from counterfoil.worker.gate.policy import Policy, decide

_REWRITE = "Write it again with: counterfoil report RUN --rewrite"


def gate_fault(run: RunFolder) -> str | None:
    """It takes the gate's comparison as given. Only the judge can make that again."""
    if run.gate is None:
        return None
    policy = Policy.parse(run.manifest.spec.gate_policy)
    derived = decide(policy, run, run.gate.comparison if policy.baseline else None)
    if derived != run.gate:
        return f"it is not what the judgments give under the run's policy, which is: {derived.outcome}."
    return None


def _conclusions(report: Any) -> object:
    trials = [(each["trial_id"], each["verdict"], each["score"]) for each in report["trials"]]
    return trials, report["counts"], report["money"], report["gate"] and report["gate"]["outcome"]


def _stored_report(reader: Rereader, path: str) -> dict[str, Any]:
    """Empty if it cannot be read."""
    if not reader.has(path) or reader.digest(path) is None:
        return {}
    try:
        with reader.folder.open(path) as file:
            report = json.load(file)
        _conclusions(report)
    except (ValueError, LookupError, TypeError, RecursionError, MemoryError):
        return {}
    return dict(report)


def _check_reports(reader: Rereader, run: RunFolder) -> None:
    paths = {form: layout.of_judgment(run.number, name) for form, name in layout.REPORTS.items()}
    stored = _stored_report(reader, paths["json"])
    if stored and stored.get("written_by") != written_by():
        # Another version words its reports otherwise.
        if _conclusions(stored) != _conclusions(json.loads(json_report(run))):
            reader.note(paths["json"], Kind.INCONSISTENT, f"its results are not the records'. {_REWRITE}")
        return
    for form, path in paths.items():
        found = reader.digest(path) if reader.has(path) else None
        if found is not None and found != digest_of_bytes(FORMATS[form](run).encode()):
            reader.note(path, Kind.INCONSISTENT, f"it is not what the records give. {_REWRITE}")


def check_derived(reader: Rereader) -> None:
    """For a folder whose records are whole."""
    for number in (layout.FIRST, *layout.later_numbers(reader.folder)):
        run, path = run_in(reader.folder, number), layout.of_judgment(number, layout.GATE)
        if fault := gate_fault(run):
            reader.note(path, Kind.INCONSISTENT, fault)
        elif run.gate is None and Policy.parse(run.manifest.spec.gate_policy) != Policy():
            reader.note(path, Kind.MISSING, "the run has a gate, and what it said is not there.")
        else:
            _check_reports(reader, run)
