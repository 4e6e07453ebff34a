"""How a caller follows a run or a slow call while it goes on."""

import logging
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from counterfoil.reports.safe_text import printable, printable_lines

if TYPE_CHECKING:
    from counterfoil.project.estimate import OpenEstimate, StagedEstimate

log = logging.getLogger("counterfoil")


@dataclass(frozen=True)
class RunStart:
    run_id: str
    suite_id: str
    # It is of an evaluation file, and not of a staged suite.
    is_open: bool
    currency: str
    # How many trials each agent has.
    trials: dict[str, int]


@dataclass(frozen=True)
class RunEvent:
    at: datetime
    agent_id: str
    case_id: str
    repetition: int
    text: str
    # Such as "wait_media". None once the trial is judged.
    phase: str | None
    # It is bad news.
    notable: bool
    # pass, fail or invalid. None until the trial is judged.
    verdict: str | None
    # It is invalid only until its review is answered.
    awaits_review: bool
    # With the verdict on an evaluation's trial: what it was charged or still holds.
    cost: Decimal | None


class Listener:
    """Override what you want to hear of. This one writes to the logger `counterfoil`."""

    def on_estimate(self, estimate: "StagedEstimate | OpenEstimate", *, covered: bool) -> None:
        """What the run can cost. One that is not `covered` by an authorization is then refused."""
        # Only an evaluation's estimate has one.
        if warning := getattr(estimate, "warning", None):
            self.on_warning(warning)

    def on_queued(self, run_id: str) -> None:
        """The run waits for a worker."""
        log.info("Run %s waits for a worker", run_id)

    def on_start(self, run: RunStart) -> None:
        log.info("Run %s: %d trials of %s", run.run_id, sum(run.trials.values()), run.suite_id)

    def on_event(self, event: RunEvent) -> None:
        """A resumed run repeats its earlier events first."""
        log.info("%s %s: %s", event.agent_id, event.case_id, printable(event.text))

    def on_notice(self, text: str) -> None:
        """Before a run: what it reuses, or could."""
        log.info("%s", printable(text))

    def on_wait(self, text: str) -> None:
        log.info("%s", printable(text))

    def on_warning(self, text: str) -> None:
        """It may be called from another thread."""
        log.warning("%s", printable_lines(text))
