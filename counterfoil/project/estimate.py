"""The most that a run can cost, which a person is told before anything is bought."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from counterfoil.errors import ConsentMissing, InputError
from counterfoil.identity import canonical_json
from counterfoil.money import format_amount, format_money, to_micros
from counterfoil.project.evaluation import agent_template
from counterfoil.project.load import Project
from counterfoil.rpc.connection import Connection
from counterfoil.rpc.ledger import balance_of
from counterfoil.suites.open_cases import OpenCase, fill_agent
from counterfoil.suites.registry import Registry
from counterfoil.v1.dispatcher_pb2 import LanePreview
from counterfoil.v1.ledger_pb2 import Balance
from counterfoil.v1.spending import used_micros
from counterfoil.v1.submitter_pb2 import GenerateRequest

_PRICING_CONCURRENCY = 4


@dataclass(frozen=True)
class PlannedPurchase:
    case_id: str
    item_id: str
    provider: str
    kind: str
    model: str
    greatest_micros: int
    # Those that buy it from this model.
    agent_ids: list[str]


@dataclass(frozen=True)
class StagedEstimate:
    """Each item's first try. Further tries and model calls come on top, within the caps."""

    # For one agent, once. An item is here once for each model that agents have for it.
    purchases: list[PlannedPurchase]
    agent_ids: list[str]
    repetitions: int
    currency: str
    # In a run with a parent, each lane buys only its own part of them.
    lanes: Sequence[LanePreview] = ()

    def micros_of(self, agent_id: str) -> int:
        prices = {
            f"{each.case_id}/{each.item_id}": each.greatest_micros
            for each in self.purchases
            if agent_id in each.agent_ids
        }
        if not self.lanes:
            return sum(prices.values()) * self.repetitions
        return sum(prices[each] for lane in self.lanes if lane.agent_id == agent_id for each in lane.to_buy)

    @property
    def greatest_micros(self) -> int:
        return sum(map(self.micros_of, self.agent_ids))


@dataclass(frozen=True)
class Shortfall:
    missing_micros: int
    # The options of `authorize` that would cover the run.
    options: str


def planned_purchases(
    project: Project, registry: Registry, case_ids: list[str], agent_ids: Sequence[str]
) -> list[PlannedPurchase]:
    found = []
    for case_id, item_id, item in registry.purchases(case_ids):
        for role, buyers in project.config.agents_by_role(item, agent_ids):
            try:
                cost = project.setup.greatest_cost(role.provider, role.model, item.kind, item.params_as_text)
            except InputError as error:
                raise registry.cases[case_id].error(("items", item_id), str(error)) from None
            model = role.model or "any"
            found.append(PlannedPurchase(case_id, item_id, role.provider, item.kind, model, cost, buyers))
    return found


def greatest_for_one_agent(project: Project, registry: Registry) -> int:
    """What the whole suite can cost the agent whose models are the most expensive."""
    buyers = [[agent_id] for agent_id in project.config.agents] or [[]]
    plans = (planned_purchases(project, registry, list(registry.cases), each) for each in buyers)
    return max(sum(purchase.greatest_micros for purchase in plan) for plan in plans)


def shortfall(estimate: StagedEstimate, balance: Balance) -> Shortfall | None:
    consent = balance.authorization
    accounts = [account for account in balance.agents if account.agent_id in estimate.agent_ids]
    needs = {
        account.agent_id: used_micros(account) + estimate.micros_of(account.agent_id) for account in accounts
    }
    dearest = max((purchase.greatest_micros for purchase in estimate.purchases), default=0)
    total = used_micros(balance.total) + estimate.greatest_micros
    missing = max(
        total - balance.total.cap_micros,
        sum(max(needs[account.agent_id] - account.cap_micros, 0) for account in accounts),
        dearest - consent.per_call_micros if consent.HasField("per_call_micros") else 0,
    )
    if missing <= 0 or not estimate.greatest_micros:
        return None
    per_agent = max((*needs.values(), *map(estimate.micros_of, estimate.agent_ids)))
    if consent.HasField("per_agent_micros"):
        options = f" --per-agent {format_amount(max(per_agent, consent.per_agent_micros))}"
    else:
        total, options = max(total, per_agent * len(consent.participants)), ""
    if consent.HasField("per_call_micros"):
        options += f" --per-call {format_amount(max(dearest, consent.per_call_micros))}"
    return Shortfall(missing, f"--total {format_amount(max(total, consent.total_micros))}{options}")


@dataclass(frozen=True)
class AgentEstimate:
    agent_id: str
    trials: int
    # Of all of them, whatever the budget. None where only the budget bounds it.
    greatest_micros: int | None
    # It is a media model, so each trial is expected to cost all of that.
    is_exact: bool


@dataclass(frozen=True)
class OpenEstimate:
    agents: list[AgentEstimate]
    samples: int
    repetitions: int
    concurrency: int
    currency: str
    budget_micros: int | None
    trial_budget_micros: int | None

    @property
    def trials(self) -> int:
        return sum(each.trials for each in self.agents)

    @property
    def greatest_micros(self) -> int | None:
        """None if there is neither a budget nor a `trial_budget`."""
        bounds = [each.greatest_micros for each in self.agents if each.greatest_micros is not None]
        if len(bounds) < len(self.agents):
            return self.budget_micros
        return sum(bounds) if self.budget_micros is None else min(sum(bounds), self.budget_micros)

    @property
    def warning(self) -> str | None:
        certain = sum(agent.greatest_micros or 0 for agent in self.agents if agent.is_exact)
        if self.budget_micros is None or certain <= self.budget_micros:
            return None
        needed = format_money(certain, self.currency)
        return f"The media models alone need up to {needed}, so the budget may not reach every sample."


def _requests(
    project: Project, registry: Registry, agent_id: str, case_ids: list[str]
) -> Iterator[tuple[str, bytes]]:
    """Each case, with the params that it is sent with."""
    template = agent_template(project, agent_id)
    varies, params = bool(template.placeholders()), canonical_json(project.config.agents[agent_id].params)
    for case_id in case_ids:
        if varies and (sample := registry.sources[case_id].sample):
            params = canonical_json(fill_agent(template, sample, registry.case(case_id).prompt.text)[1])
        yield case_id, params


def _holds(
    connection: Connection,
    project: Project,
    registry: Registry,
    agent_id: str,
    case_ids: list[str],
    binding_id: str,
) -> list[int]:
    """Of a media model's requests. One that would be refused is an error now, before any is sent."""
    agent, store_params = project.config.agents[agent_id], cache(connection.artifacts.put)
    inputs = (ref for case_id in case_ids for ref in registry.input_files[case_id].values())
    connection.artifacts.put_missing(inputs, registry.files.open)
    # A price can depend on the prompt's length or its options, and on an input's size.
    requests = {
        case_id: GenerateRequest(
            binding_id=binding_id,
            provider=agent.provider or "",
            model=agent.generate or "",
            prompt=registry.case(case_id).prompt.text,
            params_digest=store_params(params),
            inputs={name: ref.digest for name, ref in registry.input_files[case_id].items()},
            kind=next(iter(registry.case(case_id).items.values())).kind,
            check_only=True,
        )
        for case_id, params in _requests(project, registry, agent_id, case_ids)
    }

    def hold_of(request: GenerateRequest) -> int:
        checked = connection.submitter.Generate(request)
        if checked.HasField("refused"):
            why = checked.refused.message.removeprefix("Refused: ")
            raise project.loaded.error(("agents", agent_id), why)
        return checked.request.hold_micros

    with ThreadPoolExecutor(_PRICING_CONCURRENCY) as pool:
        holds = dict(zip(requests, pool.map(hold_of, requests.values()), strict=True))
    return [holds[case_id] for case_id in case_ids]


def estimate_open_cases(
    connection: Connection,
    project: Project,
    registry: Registry,
    trials: dict[str, list[str]],
    *,
    repetitions: int,
    concurrency: int,
    budget_micros: int | None,
    binding_id: str,
) -> OpenEstimate:
    """`trials` has the case of each of an agent's trials."""
    case = registry.case(next(iter(registry.cases)))
    assert isinstance(case, OpenCase)
    trial_budget = None if case.trial_budget is None else to_micros(case.trial_budget)
    agents = []
    for agent_id, case_ids in trials.items():
        if project.config.agents[agent_id].generate:
            holds = _holds(connection, project, registry, agent_id, case_ids, binding_id)
            # A request that is dearer than its trial may be is never sent.
            greatest = sum(hold for hold in holds if trial_budget is None or hold <= trial_budget)
            agents.append(AgentEstimate(agent_id, len(case_ids), greatest, is_exact=True))
        else:
            bound = None if trial_budget is None else trial_budget * len(case_ids)
            agents.append(AgentEstimate(agent_id, len(case_ids), bound, is_exact=False))
    return OpenEstimate(
        agents=agents,
        samples=len({case_id for case_ids in trials.values() for case_id in case_ids}),
        repetitions=repetitions,
        concurrency=concurrency or registry.suite.concurrency,
        currency=project.config.currency,
        budget_micros=budget_micros,
        trial_budget_micros=trial_budget,
    )


def require_consent(
    connection: Connection, suite_id: str, estimate: StagedEstimate, *, partial: bool
) -> None:
    """The ledger enforces the caps. This only saves starting a run that they would cut short."""
    if not estimate.purchases:
        return
    balance = balance_of(connection, f"suite:{suite_id}")
    command = f"counterfoil authorize {suite_id}"
    if balance is None:
        raise ConsentMissing(
            f'Paid dispatch is off: nobody has authorized spending on suite "{suite_id}".\n'
            f"Allow it with: {command} --total {format_amount(estimate.greatest_micros)}{connection.flags}"
        )
    if (short := shortfall(estimate, balance)) and not partial:
        raise ConsentMissing(
            f"The authorization falls short by {format_money(short.missing_micros, estimate.currency)}.\n"
            f"Raise it with: {command} {short.options}{connection.flags}\n"
            "Or add --partial, and what does not fit is refused."
        )
