"""Whether a run's budget can be expected to cover more trials, so that its money ends between them."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

from counterfoil.money import to_micros
from counterfoil.v1.ledger_pb2 import Allowance

EQUAL_SHARES = 5


def allowance_of(trial_budget: Decimal | None, budget_micros: int, planned_trials: int) -> Allowance:
    if trial_budget is not None:
        return Allowance(micros=to_micros(trial_budget), declared=True)
    return Allowance(micros=EQUAL_SHARES * budget_micros // planned_trials)


class Forecast:
    """An agent's next trial is taken to cost what its earlier ones did, and before those, its allowance."""

    def __init__(self, budget_micros: int, allowance_micros: int) -> None:
        self.budget = budget_micros
        self._allowance = allowance_micros
        self.spent = 0
        # All by agent.
        self._under_way: Counter[str] = Counter()
        self._dearest: dict[str, int] = {}
        self._total: Counter[str] = Counter()
        self._trials: Counter[str] = Counter()

    def expect(self, agent_id: str, micros: int) -> None:
        """For an agent whose price is known before its first trial."""
        self._dearest.setdefault(agent_id, micros)

    def start(self, agent_id: str) -> None:
        self._under_way[agent_id] += 1

    def end(self, agent_id: str, cost: int, *, typical: bool) -> None:
        """A trial that died early is not `typical`: it says nothing of what a whole one costs."""
        self._under_way[agent_id] -= 1
        self.spent += cost
        if typical:
            self._dearest[agent_id] = max(cost, self._dearest.get(agent_id, 0))
            self._total[agent_id] += cost
            self._trials[agent_id] += 1

    def _at_worst(self, agent_id: str) -> int:
        return self._dearest.get(agent_id, self._allowance)

    def covers(self, agent_ids: Iterable[str]) -> bool:
        """Whether one more trial of each fits, if all of them and all under way are as dear as any yet."""
        reserved = sum(self._at_worst(agent_id) * count for agent_id, count in self._under_way.items())
        return self.spent + reserved + sum(map(self._at_worst, agent_ids)) <= self.budget

    def likely_covers(self, agent_ids: Iterable[str]) -> bool:
        """For when nothing is under way, so that waiting would show nothing more. It goes by averages."""
        return self.spent + sum(map(self._on_average, agent_ids)) <= self.budget

    def _on_average(self, agent_id: str) -> int:
        """Only a trial can show what an agent of unknown cost takes, so it gets that one."""
        trials = self._trials[agent_id]
        return self._total[agent_id] // trials if trials else self._dearest.get(agent_id, 0)
