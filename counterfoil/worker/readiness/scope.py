"""What is to run, as the checks need to know it."""

import asyncio
import mimetypes
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from counterfoil.formats.case import Item
from counterfoil.formats.requirements import Requirements
from counterfoil.project.load import LocalSuite, Project
from counterfoil.rpc.connection import Connection
from counterfoil.suites.registry import Registry
from counterfoil.v1.submitter_pb2 import ProbeRequest, ProbeResponse


def media_type_of(path: str) -> str:
    # Before Python 3.13, WebP is otherwise known only where the system has a list of types.
    return mimetypes.guess_type(path, strict=False)[0] or ""


@dataclass(frozen=True)
class Order:
    """An item, with whoever sells it."""

    case_id: str
    item_id: str
    item: Item
    provider: str
    # Empty: any that has a price.
    model: str


@dataclass(frozen=True)
class Scope:
    connection: Connection
    project: Project
    suite: LocalSuite
    agent_ids: Sequence[str]
    case_ids: Sequence[str]
    mode: str
    binding_id: str
    # The providers whose key is not set.
    keyless: Collection[str]
    # Whether the suite's golden files stand in for outputs.
    golden: bool
    _probes: dict[str, asyncio.Task[ProbeResponse]] = field(default_factory=dict)

    @property
    def registry(self) -> Registry:
        return self.suite.registry

    @property
    def requires(self) -> Requirements:
        return self.registry.suite.requires

    @cached_property
    def agents_cases(self) -> list[str]:
        """Those in which an agent gets a turn."""
        return [case_id for case_id in self.case_ids if not self.registry.case(case_id).host_only]

    @cached_property
    def orders(self) -> list[Order]:
        """With those of negative scenarios, which an agent may try to buy. An open case declares none."""
        if self.registry.is_open:
            return []
        return [
            Order(case_id, item_id, item, role.provider, role.model)
            for case_id in self.case_ids
            for item_id, item in self.registry.case(case_id).items.items()
            if (role := self.project.config.role_of(item))
        ]

    @cached_property
    def purchases(self) -> list[Order]:
        return [order for order in self.orders if not self.registry.is_negative(order.case_id)]

    def _models_at(self, provider: str) -> Iterator[str | None]:
        config = self.project.config
        yield from (order.model for order in self.purchases if order.provider == provider)
        yield from (
            config.agents[each].model for each in self.agent_ids if config.agents[each].provider == provider
        )
        yield from (each.model for each in config.reviewers.values() if each.provider == provider)

    async def probe(self, provider: str) -> ProbeResponse:
        """The provider's read-only answers. It is asked once, for all the checks."""
        if provider not in self._probes:
            models = sorted(set(filter(None, self._models_at(provider))))
            request = ProbeRequest(binding_id=self.binding_id, provider=provider, models=models)
            asking = asyncio.to_thread(self.connection.submitter.Probe, request)
            self._probes[provider] = asyncio.create_task(asking)
        return await self._probes[provider]


def cases_of(orders: Sequence[Order]) -> list[str]:
    return list(dict.fromkeys(order.case_id for order in orders))
