"""Which trial of a run of open cases starts next, and when."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from counterfoil_dispatcher.rules.forecast import Forecast


@dataclass(frozen=True)
class TrialKey:
    agent_id: str
    repetition: int
    case_id: str


class Concurrency:
    """Halves at a rate limit and grows back slowly, as TCP's window does."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._window = float(most)
        # Rises with each halving. Trials that were under way together tell of one and the same limit.
        self.generation = 0

    @property
    def limit(self) -> int:
        return int(self._window)

    def note(self, generation: int, *, rate_limited: bool) -> None:
        """Of a trial that has ended, and the generation in which it started."""
        if generation != self.generation:
            return
        if rate_limited:
            self._window, self.generation = max(self._window / 2, 1), self.generation + 1
        else:
            self._window = min(self._window + 1 / self._window, self._most)


class Schedule:
    """Deals a case to all of its agents before the next, so that a run which stops holds whole pairs."""

    def __init__(
        self, rounds: Iterable[Sequence[TrialKey]], begun: set[tuple[int, str]], forecast: Forecast, most: int
    ) -> None:
        """A round is what is left of one case in one repetition. `begun` names those that have started."""
        self._rounds = deque(rounds)
        self._begun = begun
        self._dealing: deque[TrialKey] = deque()
        self._forecast = forecast
        self.concurrency = Concurrency(most)
        # By trial: the generation of the concurrency in which it started.
        self._running: dict[TrialKey, int] = {}

    @property
    def left(self) -> list[TrialKey]:
        return [*self._dealing, *(key for keys in self._rounds for key in keys)]

    def next_trial(self, *, idle: bool) -> TrialKey | None:
        """None when it must wait or, if nothing is under way (`idle`), when no more will start."""
        if len(self._running) >= self.concurrency.limit:
            return None
        if not self._dealing and self._rounds and self._affords(self._rounds[0], idle=idle):
            self._dealing.extend(self._rounds.popleft())
        if not self._dealing or not (idle or self._forecast.covers([self._dealing[0].agent_id])):
            return None
        key = self._dealing.popleft()
        self._running[key] = self.concurrency.generation
        self._forecast.start(key.agent_id)
        return key

    def _affords(self, keys: Sequence[TrialKey], *, idle: bool) -> bool:
        agent_ids = [key.agent_id for key in keys]
        if (keys[0].repetition, keys[0].case_id) in self._begun or self._forecast.covers(agent_ids):
            return True
        return idle and self._forecast.likely_covers(agent_ids)

    def ended(self, key: TrialKey, *, rate_limited: bool) -> None:
        self.concurrency.note(self._running.pop(key), rate_limited=rate_limited)
