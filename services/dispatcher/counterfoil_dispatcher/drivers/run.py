"""Moves one run on for as long as its runner is connected."""

import asyncio

from counterfoil.errors import Frozen
from counterfoil.paired_stats.stopping import EarlyStopping
from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil.v1.comparison_pb2 import Measurement
from counterfoil_dispatcher import store
from counterfoil_dispatcher.drivers.decision_feed import DecisionFeed
from counterfoil_dispatcher.drivers.open_cases import drive_open_cases
from counterfoil_dispatcher.drivers.staged_cases import drive_staged_cases
from counterfoil_dispatcher.drivers.workflow import WorkflowDriver
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.rules.early_stop import stopping_rule
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.runner_link import RunnerLink
from counterfoil_dispatcher.sealing import seal_run
from counterfoil_dispatcher.waits import retry_outages, run_until


async def _follow_decisions(decisions: DecisionFeed) -> None:
    while True:
        await retry_outages(lambda: decisions.poll(LONG_POLL_SECONDS))


def _stopping_rule(peers: Peers, frozen: FrozenRun) -> EarlyStopping | None:
    if not frozen.spec.HasField("until_decided"):
        return None
    digest = frozen.spec.until_decided.baseline_digest
    return stopping_rule(frozen.spec, peers.artifacts.read_record(digest, Measurement) if digest else None)


async def drive_run(peers: Peers, frozen: FrozenRun, runner: RunnerLink, leases: list[store.Lease]) -> None:
    """Returns once the run is sealed, or has paused."""
    run_id, decisions = frozen.manifest.run_id, DecisionFeed(peers, frozen.manifest)
    await retry_outages(decisions.catch_up)
    driver = WorkflowDriver(peers, frozen, runner, decisions)
    stopping = await asyncio.to_thread(_stopping_rule, peers, frozen)
    drive = drive_open_cases if frozen.registry.is_open else drive_staged_cases
    try:
        pause_reason = await run_until(drive(driver, leases, stopping), _follow_decisions(decisions))
    except Frozen as refusal:
        pause_reason = str(refusal).removeprefix("Refused: ")
    if pause_reason:
        await peers.database.write(lambda connection: store.pause_run(connection, leases[0], pause_reason))
    else:
        await retry_outages(lambda: seal_run(peers, run_id, stopping.stop if stopping else None))
