"""Once a run's new dispatcher has written here, one that was only paused can write no more."""

import sqlalchemy as sa

from counterfoil.errors import Conflict
from counterfoil.rpc.fencing import Fence
from counterfoil_ledger.store.tables import fences


def require_newest(connection: sa.Connection, fence: Fence) -> None:
    of_run = fences.c.run_id == fence.run_id
    newest = connection.scalar(sa.select(fences.c.epoch).where(of_run))
    if newest is None:
        connection.execute(fences.insert().values(run_id=fence.run_id, epoch=fence.epoch))
    elif fence.epoch > newest:
        connection.execute(fences.update().where(of_run).values(epoch=fence.epoch))
    elif fence.epoch < newest:
        raise Conflict(f"Run {fence.run_id} has been taken over by another dispatcher.")
