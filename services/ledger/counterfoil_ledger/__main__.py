"""The ledger as a process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc

from counterfoil.serving.db.database import Database
from counterfoil.serving.process import ServiceParts, run_service
from counterfoil.serving.settings import Settings
from counterfoil.v1.ledger_pb2_grpc import add_LedgerServiceServicer_to_server
from counterfoil_ledger.liveness import LivenessMonitor, silence_timeout_from_environment
from counterfoil_ledger.service import LedgerService
from counterfoil_ledger.store import cohort_store, statistics


@asynccontextmanager
async def build(settings: Settings, server: grpc.aio.Server) -> AsyncIterator[ServiceParts]:
    silence = silence_timeout_from_environment()
    async with Database.open(settings.database, "ledger", Path(__file__).with_name("migrations")) as database:
        await database.write(cohort_store.ensure_first)
        monitor = LivenessMonitor(database, silence)
        add_LedgerServiceServicer_to_server(LedgerService(database, settings.store(), monitor), server)
        yield ServiceParts(
            ["LedgerService"],
            loops=[monitor.run],
            busy=lambda: monitor.busy,
            gauges=lambda: database.read(statistics.read_gauges),
        )


if __name__ == "__main__":
    run_service("ledger", build)
