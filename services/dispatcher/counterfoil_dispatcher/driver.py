"""Moves one run on for as long as its runner is connected."""

from counterfoil.rpc.channels import LONG_POLL_SECONDS
from counterfoil_dispatcher import store
from counterfoil_dispatcher.bundling.sealing import seal_run
from counterfoil_dispatcher.open_driver import drive_open_cases
from counterfoil_dispatcher.outages import despite_outages
from counterfoil_dispatcher.peers import Peers
from counterfoil_dispatcher.planning.frozen import Frozen
from counterfoil_dispatcher.rulings import Rulings
from counterfoil_dispatcher.runners import RunnerLink
from counterfoil_dispatcher.staged_driver import drive_staged_cases
from counterfoil_dispatcher.waiting import until
from counterfoil_dispatcher.workflow_driver import WorkflowDriver


async def _follow(rulings: Rulings) -> None:
    while True:
        await despite_outages(lambda: rulings.listen(LONG_POLL_SECONDS))


async def drive_run(peers: Peers, frozen: Frozen, runner: RunnerLink, leases: list[store.Lease]) -> None:
    """Returns once the run is sealed, or has paused."""
    run_id, rulings = frozen.manifest.run_id, Rulings(peers, frozen.manifest)
    await despite_outages(rulings.catch_up)
    driver = WorkflowDriver(peers, frozen, runner, rulings)
    drive = drive_open_cases if frozen.registry.is_open else drive_staged_cases
    if pause_reason := await until(drive(driver, leases), _follow(rulings)):
        await peers.database.write(lambda connection: store.pause_run(connection, leases[0], pause_reason))
    else:
        await despite_outages(lambda: seal_run(peers, run_id))
