"""The most that a run of open cases can cost, which a person is told before anything is bought."""

from collections.abc import Iterator
from dataclasses import dataclass

from counterfoil.identity import canonical_json
from counterfoil.money import to_micros
from counterfoil.project.evaluation import agent_template
from counterfoil.project.load import Project
from counterfoil.rpc.connection import Connection
from counterfoil.suites.open_cases import OpenCase, fill_agent
from counterfoil.suites.registry import Registry
from counterfoil.v1.submitter_pb2 import GenerateRequest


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
        limits = [sum(bounds)] if len(bounds) == len(self.agents) else []
        return min([*limits, *([] if self.budget_micros is None else [self.budget_micros])], default=None)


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
) -> Iterator[int]:
    """Of a media model's requests. One that would be refused is an error now, before any is sent."""
    agent, known = project.config.agents[agent_id], {}
    for case_id, params in _requests(project, registry, agent_id, case_ids):
        case, inputs = registry.case(case_id), registry.input_files[case_id]
        # A price by the megapixel can depend on an input's size.
        key = (params, *(ref.digest for ref in inputs.values()))
        if key not in known:
            connection.artifacts.put_missing(inputs.values(), registry.files.open)
            request = GenerateRequest(
                binding_id=binding_id,
                provider=agent.provider or "",
                model=agent.generate or "",
                prompt=case.prompt.text,
                params_digest=connection.artifacts.put(params),
                inputs={name: ref.digest for name, ref in inputs.items()},
                kind=next(iter(case.items.values())).kind,
                check_only=True,
            )
            checked = connection.submitter.Generate(request)
            if checked.HasField("refused"):
                raise project.loaded.error(
                    ("agents", agent_id), checked.refused.message.removeprefix("Refused: ")
                )
            known[key] = checked.request.hold_micros
        yield known[key]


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
