"""Chooses and lists the runs that scheduled runs are held against."""

import builtins
import os

from counterfoil.api.connector import Connector
from counterfoil.api.run_reference import RunRef
from counterfoil.reports.ledger_rows import Row
from counterfoil.tenancy import name_of_project
from counterfoil.v1.comparison_pb2 import Baseline
from counterfoil.worker.gate import baselines
from counterfoil.worker.run_folders import EXPORT_NEEDS, folder_of, read_verified_run


class Baselines:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def promote(self, run: RunRef, *, reason: str = "", by: str | None = None) -> Row:
        """Makes a run the baseline of its suite's version."""
        with self._connector.connect(*EXPORT_NEEDS) as connection:
            folder = read_verified_run(folder_of(connection, os.fspath(run)))
            return _baseline_row(baselines.promote(connection, folder, by, reason))

    def list(self) -> builtins.list[Row]:
        """Newest first."""
        with self._connector.connect(*EXPORT_NEEDS) as connection:
            return [
                _baseline_row(each) | {"compared_run_ids": baselines.compared_with(connection, each)}
                for each in baselines.baselines(connection)
            ]


def _baseline_row(baseline: Baseline) -> Row:
    decision, terms = baseline.decision, baseline.decision.baseline_promotion
    return {
        "run_id": terms.run_id,
        "project": name_of_project(decision.project),
        "judgment": baseline.judgment,
        "suite_id": terms.suite_id,
        "suite_version": terms.suite_version,
        "active": baseline.active,
        "decision_id": decision.id,
        "decided_by": decision.decided_by,
        "decided_at": decision.decided_at.ToJsonString(),
        "reason": decision.reason or None,
        "evidence": decision.evidence_digest,
    }
