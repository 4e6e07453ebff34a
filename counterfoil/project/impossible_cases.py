"""Finds the cases that no agent can pass, before anything is bought for them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from counterfoil.documents.document import Loaded
from counterfoil.formats.agents import Agent
from counterfoil.formats.checks.base import BaseCheck, address_of
from counterfoil.formats.checks.purchases import PurchasesCheck
from counterfoil.formats.expectations import Expectations
from counterfoil.suites.registry import Registry


def _items_by_kind(registry: Registry, case_ids: Iterable[str]) -> Counter[str]:
    return Counter(item.kind for _, _, item in registry.purchases(case_ids))


def _max_successes(check: PurchasesCheck, case_id: str, registry: Registry, in_lane: Counter[str]) -> int:
    """Each item is bought once."""
    if check.item:
        return 0 if registry.is_negative(address_of(check.item, case_id)[0]) else 1
    items = in_lane if check.over == "lane" else _items_by_kind(registry, [case_id])
    return items[check.kind] if check.kind else items.total()


def _check_counts(registry: Registry, expected: Mapping[str, Loaded[Expectations]]) -> None:
    in_lane = _items_by_kind(registry, registry.cases)
    for case_id, loaded in expected.items():
        for index, assertion in enumerate(loaded.value.assertions):
            check = assertion.check.body
            if not isinstance(check, PurchasesCheck) or check.succeeded is None:
                continue
            most = _max_successes(check, case_id, registry, in_lane)
            if check.succeeded.at_least > most:
                raise loaded.error(
                    ("assertions", index, "check", "purchases", "succeeded"),
                    f"each item is bought once, so at most {most} can succeed. Lower the count.",
                )


def _checks_needing_work(registry: Registry, case_id: str, expectations: Expectations) -> list[BaseCheck]:
    checks = (assertion.check.body for assertion in expectations.assertions)
    return [check for check in checks if check.needs_work(registry.case(case_id))]


def check_passable(registry: Registry, expected: Mapping[str, Loaded[Expectations]]) -> None:
    """`expected` has the cases that are to be checked."""
    _check_counts(registry, expected)
    for case_id, loaded in expected.items():
        if not _checks_needing_work(registry, case_id, loaded.value):
            raise loaded.error(
                ("assertions",),
                "an agent that did nothing would meet all of these, so no trial can pass. "
                "Add an assertion that needs work, such as `media`, `file` or `declined`.",
            )


def check_passable_by(
    registry: Registry, expected: Mapping[str, Loaded[Expectations]], agents: Mapping[str, Agent]
) -> None:
    """Whether any of a project's agents can pass each case that buys."""
    if not agents or any(agent.protocol != "plain" for agent in agents.values()):
        return
    for case_id, loaded in expected.items():
        checks = _checks_needing_work(registry, case_id, loaded.value)
        if any(registry.purchases([case_id])) and all(check.needs_checkpoints for check in checks):
            raise loaded.error(
                ("assertions",),
                f"every agent ({', '.join(agents)}) is plain, and can pass no assertion that needs work, "
                "since it writes no plans or checkpoints. Add one such as `media` or `file`.",
            )
