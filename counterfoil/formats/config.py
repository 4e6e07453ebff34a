"""counterfoil.yaml: the providers, models, agents and reviewers of one project."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, field_validator

from counterfoil.documents.document import Currency, Document, Loaded, Name, parse_document
from counterfoil.formats.agents import Agent, Cluster, ModelRole
from counterfoil.formats.case import Item
from counterfoil.formats.reviewers import Reviewer, Webhook
from counterfoil.formats.semantic import SemanticJudge
from counterfoil.home import CONFIG_FILE
from counterfoil.providers.config import Provider
from counterfoil.tenancy import NAME_PATTERN


class Config(Document):
    project: Annotated[str, Field(pattern=NAME_PATTERN)] | None = None
    """Whose consent, freezes, baselines and history its runs have. By default, the project "default".

    A name has up to 40 of `a-z`, `0-9`, `.`, `_` and `-`.
    """
    currency: Currency = "USD"
    """That of every amount. List prices are in USD, so a project in another currency needs its own prices."""
    providers: dict[Name, Provider] = Field(default_factory=dict)
    """The paid APIs that agents may use, under names of your choice."""
    roles: dict[Name, ModelRole] = Field(default_factory=dict)
    """The provider and model behind each role that items name, so that a suite runs unchanged on other
    models.
    """
    agents: dict[Name, Agent] = Field(default_factory=dict)
    """The agents under test, by id."""
    reviewers: dict[Name, Reviewer] = Field(default_factory=dict)
    """Asked in this order. What none of them can decide waits for a person."""
    webhook: Webhook | None = None
    semantic_judge: SemanticJudge | None = None
    """Who gives the semantic shadow, a second opinion, on the cases that opt in."""
    isolation: Literal["sandbox", "keys_only"] | None = None
    """`sandbox` demands a sandbox, and `keys_only` declines it. By default, one is used where it exists."""
    kubernetes: Cluster | None = None
    """Given this, agents run as Jobs beside the deployment that --server names."""
    project_hosts: list[str] = Field(default_factory=list)
    """Only in the file of a deployment's operator: the hosts that a submitted project may name in
    `allow_hosts` and for its webhook. `*` matches any characters.
    """
    ack_drain_seconds: float = Field(120, gt=0, le=3600)
    """How long a receipt is awaited after its agent has gone, before the purchase is UNKNOWN.

    A later receipt is still taken.
    """

    @field_validator("providers", mode="before")
    @classmethod
    def _with_profiles_by_name(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        entries: dict[str, object] = {name: {} if entry is None else entry for name, entry in given.items()}
        return {
            name: {"profile": name} | each if isinstance(each, dict) else each
            for name, each in entries.items()
        }

    def role_of(self, item: Item, agent_id: str | None) -> ModelRole | None:
        """For this agent, or for the project. With no role, it is the one provider that prices the kind."""
        if item.role:
            own = self.agents[agent_id].roles if agent_id else {}
            return own.get(item.role) or self.roles.get(item.role)
        sellers = [
            name for name, each in self.providers.items() if any(p.kind == item.kind for p in each.prices)
        ]
        return ModelRole(provider=sellers[0]) if len(sellers) == 1 else None

    def agents_by_role(self, item: Item, agent_ids: Sequence[str]) -> list[tuple[ModelRole, list[str]]]:
        """Each model that these agents buy the item from, with who does. With no agents, the project's."""
        buyers: dict[tuple[str, str], tuple[ModelRole, list[str]]] = {}
        for agent_id in agent_ids:
            if role := self.role_of(item, agent_id):
                buyers.setdefault((role.provider, role.model), (role, []))[1].append(agent_id)
        if not agent_ids and (role := self.role_of(item, None)):
            return [(role, [])]
        return list(buyers.values())

    @property
    def agents_own_roles(self) -> list[ModelRole]:
        return [role for agent in self.agents.values() for role in agent.roles.values()]


def parse_config(data: bytes, name: str = CONFIG_FILE) -> Loaded[Config]:
    return check_references(parse_document(Config, data, name))


def check_references(config: Loaded[Config]) -> Loaded[Config]:
    for role_id, role in config.value.roles.items():
        if role.provider not in config.value.providers:
            raise config.error(("roles", role_id, "provider"), f"there is no provider {role.provider!r}.")
    for agent_id, agent in config.value.agents.items():
        if agent.provider and agent.provider not in config.value.providers:
            raise config.error(("agents", agent_id, "provider"), f"there is no provider {agent.provider!r}.")
        for role_id, role in agent.roles.items():
            at = ("agents", agent_id, "roles", role_id)
            # A misspelt name would compare the project's model with itself.
            if role_id not in config.value.roles:
                known = ", ".join(config.value.roles) or "none"
                raise config.error(at, f"it must replace one of the project's `roles`, which are: {known}.")
            if role.provider not in config.value.providers:
                raise config.error((*at, "provider"), f"there is no provider {role.provider!r}.")
    for name, reviewer in config.value.reviewers.items():
        if reviewer.provider and reviewer.provider not in config.value.providers:
            cause = f"there is no provider {reviewer.provider!r}."
            raise config.error(("reviewers", name, "provider"), cause)
    return config
