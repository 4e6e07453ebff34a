"""Buys while everything breaks, audits the books, and writes JSON. It exits 1 if the auditor objects."""

import argparse
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.chaos.comparisons import kill_dbos, ledger_without_claim_check
from benchmarks.chaos.storm import Storm, weather

_PARTS = ("sqlite", "postgresql", "broken", "kills", "dbos")
_HEADINGS = ["Storm", "Billed", "Faults", "Runs", "UNKNOWN", "Settled by reconcile", "Findings", "Seconds"]
_KILLS, _CALLERS = 20, 8
_MOST_SHOWN = 5


def _storm(part: str, seed: int, short: bool, folder: Path) -> Storm:
    whole = Storm(
        part, seed, part != "sqlite", 10_000, strikes=80, at_a_time=1, purchases_between=100, job_size=600
    )
    if part in ("sqlite", "postgresql") and not short:
        return whole
    if part in ("sqlite", "postgresql"):
        # Each kind of fault once.
        brief = replace(whole, purchases=150, strikes=47, at_a_time=8, purchases_between=30)
        return replace(brief, job_size=60, jobs_at_once=2, pauses=(0.3, 2.0))
    # One job at a time has as many callers as DBOS is given.
    quiet = replace(whole, purchases=20, strikes=0, jobs_at_once=1, evaluations=False, only=[])
    if part == "broken":
        broken = ledger_without_claim_check(folder / "broken-build")
        return replace(quiet, postgresql=False, job_size=30, environment=broken)
    return replace(quiet, only=["kill submitter"], strikes=_KILLS, purchases_between=50, job_size=300)


def _is_sound(report: dict[str, Any]) -> bool:
    """Prints it. Of the broken build, it is the auditor's silence that would be wrong."""
    findings = {kind: found for kind, found in report["findings"].items() if found}
    counts = [report["billed"], sum(report["faults"].values()), report["runs"], report["unknown"]]
    summary = ", ".join(f"{len(found)} {kind.replace('_', ' ')}" for kind, found in findings.items())
    cells = [
        report["name"],
        *counts,
        report["unknown_settled_by_reconcile"],
        summary or "none",
        report["seconds"],
    ]
    print(results.table_row(cells), flush=True)
    if report["name"] == "broken":
        return "accepted_twice" in findings
    for found in findings.values():
        print("\n".join(f"    {each}" for each in found[:_MOST_SHOWN]))
    return not findings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the order of the faults")
    parser.add_argument("--short", action="store_true", help="one brief storm and the broken build, for CI")
    parser.add_argument("--minutes", type=float, help="the most that a storm may rage: 60, or 10 if short")
    parser.add_argument("--only", action="append", choices=_PARTS, help="may be repeated")
    parser.add_argument("--folder", type=Path, default=results.FOLDER / "chaos", help="for logs and results")
    options = parser.parse_args()
    # So that what it started ends with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reports, sound, folder = [], True, options.folder.resolve()
    print(results.table_head(_HEADINGS), flush=True)
    for part in options.only or (("postgresql", "broken") if options.short else _PARTS):
        for earlier in (folder / part, folder / "broken-build"):
            shutil.rmtree(earlier, ignore_errors=True)
        if part == "dbos":
            report = {"name": part} | kill_dbos(folder / part, options.seed, _KILLS, _CALLERS, _KILLS * 60)
            print(
                "\nDBOS, killed {kills} times, was billed twice for {billed_twice} of {items} items.".format(
                    **report
                )
            )
        else:
            storm = _storm(part, options.seed, options.short, folder)
            most = 60 * (options.minutes or (10 if options.short else 60))
            report = weather(replace(storm, most_seconds=most), folder / part)
            sound &= _is_sound(report)
        reports.append(report)
        results.save(folder / "results.json", reports)
    print(f"\n{'All is as it should be' if sound else 'The audit failed'}. Results and logs are in {folder}")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
