"""Who will answer each review of a planned run, as far as that can be told beforehand."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from counterfoil.project.load import LocalSuite
from counterfoil.suites.review_routing import route
from counterfoil.v1.run_pb2 import RunSpec


@dataclass(frozen=True)
class PlannedReview:
    case_id: str
    item_id: str
    # plan or output.
    subject: str
    rubric_id: str
    # gate or after.
    timing: str
    reviewers: list[str]
    # The participants for whose work no configured reviewer can give the whole approval.
    needs_person_for: list[str]


def planned_reviews(
    suite: LocalSuite, spec: RunSpec, items: Iterable[tuple[str, str]]
) -> Iterator[PlannedReview]:
    @cache
    def answerers(rubric_id: str, kind: str) -> tuple[list[str], list[str]]:
        rubric = suite.registry.rubric(rubric_id)
        routes = {
            each.agent_id: route(spec.reviewers, rubric_id, rubric, kind, each.identity)
            for each in spec.participants
        }
        names = dict.fromkeys(reviewer.name for each in routes.values() for reviewer in each.reviewers)
        return list(names), [agent_id for agent_id, each in routes.items() if each.needs_person]

    for case_id, item_id in items:
        item = suite.registry.case(case_id).items[item_id]
        for subject, rubric_id in item.review.rubrics():
            timing = item.review.timing if subject == "output" else "gate"
            who = answerers(rubric_id, item.kind if subject == "output" else "plan")
            yield PlannedReview(case_id, item_id, subject, rubric_id, timing, *who)
