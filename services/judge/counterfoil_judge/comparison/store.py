"""Baselines and kept comparisons. Neither is ever changed: a later one stands beside it."""

import sqlalchemy as sa

from counterfoil.identity import digest_of_record
from counterfoil.v1.comparison_pb2 import Baseline, Comparison
from counterfoil_judge.store import baselines, comparisons


def add_comparison(connection: sa.Connection, comparison: Comparison) -> None:
    digest = digest_of_record(comparison)
    if connection.scalar(sa.select(comparisons.c.digest).where(comparisons.c.digest == digest)) is None:
        row = {name: getattr(comparison, name) for name in ("candidate_run_id", "baseline_run_id")}
        connection.execute(
            comparisons.insert().values(**row, digest=digest, record=comparison.SerializeToString())
        )


def comparisons_of(
    connection: sa.Connection, candidate_run_id: str, baseline_run_id: str
) -> list[Comparison]:
    query = sa.select(comparisons.c.record).order_by(comparisons.c.sequence)
    if candidate_run_id:
        query = query.where(comparisons.c.candidate_run_id == candidate_run_id)
    if baseline_run_id:
        query = query.where(comparisons.c.baseline_run_id == baseline_run_id)
    return [Comparison.FromString(record) for record in connection.scalars(query)]


def baselines_of(connection: sa.Connection, suite_id: str) -> list[Baseline]:
    """Newest first, by the ledger's clock, so that a decision applied late displaces no later one."""
    query = sa.select(baselines.c.record).order_by(baselines.c.sequence.desc())
    if suite_id:
        query = query.where(baselines.c.suite_id == suite_id)
    found = [Baseline.FromString(record) for record in connection.scalars(query)]
    found.sort(key=lambda baseline: baseline.decision.decided_at.ToNanoseconds(), reverse=True)
    taken = set()
    for baseline in found:
        terms = baseline.decision.baseline_promotion
        baseline.active = (terms.suite_id, terms.suite_version) not in taken
        taken.add((terms.suite_id, terms.suite_version))
    return found


def promote(connection: sa.Connection, baseline: Baseline) -> Baseline:
    decision_id, suite_id = baseline.decision.id, baseline.decision.baseline_promotion.suite_id
    if (
        connection.scalar(sa.select(baselines.c.sequence).where(baselines.c.decision_id == decision_id))
        is None
    ):
        row = {"decision_id": decision_id, "suite_id": suite_id, "record": baseline.SerializeToString()}
        connection.execute(baselines.insert().values(**row))
    return next(each for each in baselines_of(connection, "") if each.decision.id == decision_id)
