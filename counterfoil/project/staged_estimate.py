"""What a run can cost at most, and whether its authorization covers that. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.errors import InputError
from counterfoil.money import format_amount
from counterfoil.project.load import Project
from counterfoil.suites.registry import Registry
from counterfoil.v1.dispatcher_pb2 import LanePreview
from counterfoil.v1.ledger_pb2 import Account, Balance


@dataclass(frozen=True)
class PlannedPurchase:
    case_id: str
    item_id: str
    provider: str
    kind: str
    model: str
    greatest_micros: int


@dataclass(frozen=True)
class Estimate:
    """Each item's first try. Further tries and model calls come on top, within the caps."""

    # For one agent, once.
    purchases: list[PlannedPurchase]
    agent_ids: list[str]
    repetitions: int
    currency: str
    # In a run with a parent, each lane buys only its own part of them.
    lanes: Sequence[LanePreview] = ()

    def micros_of(self, agent_id: str) -> int:
        prices = {f"{each.case_id}/{each.item_id}": each.greatest_micros for each in self.purchases}
        if not self.lanes:
            return sum(prices.values()) * self.repetitions
        return sum(prices[each] for lane in self.lanes if lane.agent_id == agent_id for each in lane.to_buy)

    @property
    def total_micros(self) -> int:
        return sum(map(self.micros_of, self.agent_ids))


@dataclass(frozen=True)
class Shortfall:
    missing_micros: int
    # The options of `authorize` that would cover the run.
    options: str


def planned_purchases(project: Project, registry: Registry, case_ids: list[str]) -> list[PlannedPurchase]:
    found = []
    for case_id, item_id, item in registry.purchases(case_ids):
        role = project.config.role_of(item)
        assert role is not None
        try:
            cost = project.setup.greatest_cost(role.provider, role.model, item.kind, item.params_as_text)
        except InputError as error:
            raise registry.cases[case_id].error(("items", item_id), str(error)) from None
        found.append(PlannedPurchase(case_id, item_id, role.provider, item.kind, role.model or "any", cost))
    return found


def used(account: Account) -> int:
    return account.charged_micros + account.held_micros


def shortfall(estimate: Estimate, balance: Balance) -> Shortfall | None:
    consent = balance.authorization
    accounts = [account for account in balance.agents if account.agent_id in estimate.agent_ids]
    needs = {account.agent_id: used(account) + estimate.micros_of(account.agent_id) for account in accounts}
    dearest = max((purchase.greatest_micros for purchase in estimate.purchases), default=0)
    total = used(balance.total) + estimate.total_micros
    missing = max(
        total - balance.total.cap_micros,
        sum(max(needs[account.agent_id] - account.cap_micros, 0) for account in accounts),
        dearest - consent.per_call_micros if consent.HasField("per_call_micros") else 0,
    )
    if missing <= 0 or not estimate.total_micros:
        return None
    per_agent = max((*needs.values(), *map(estimate.micros_of, estimate.agent_ids)))
    if consent.HasField("per_agent_micros"):
        options = f" --per-agent {format_amount(max(per_agent, consent.per_agent_micros))}"
    else:
        total, options = max(total, per_agent * len(consent.participants)), ""
    if consent.HasField("per_call_micros"):
        options += f" --per-call {format_amount(max(dearest, consent.per_call_micros))}"
    return Shortfall(missing, f"--total {format_amount(max(total, consent.total_micros))}{options}")
