"""Which code carries out which check."""

from collections.abc import Callable
from typing import Any

from counterfoil.formats.checks.choice import Check
from counterfoil.v1.run_pb2 import OWNER_HARNESS
from counterfoil_judge import hindrances
from counterfoil_judge.checks import (
    assessment,
    clips,
    diagnosis,
    files,
    ledger,
    media,
    plugged_in,
    requests,
    reviews,
    sequence,
    sources,
    steps,
)
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.deliveries import PastLimit, Unusable
from counterfoil_judge.findings import DECIDED, FAIL, INCOMPLETE, Finding

_Checks = dict[str, Callable[[Any, Scene], Finding]]

# These weigh for themselves what stood in the agent's way.
_ON_RECORDS: _Checks = {
    "media": media.media,
    "purchases": ledger.purchases,
    "refused": ledger.refused,
    "usage": ledger.usage,
    "request": requests.request,
    "plan": requests.plan,
    "order": sequence.order,
    "resumed": sequence.resumed,
    "review": reviews.review,
    "regression": steps.regression,
    "delivered": files.delivered,
}
# These read the agent's work, which it may have been kept from finishing.
_ON_WORK: _Checks = {
    "reached": steps.reached,
    "declined": steps.declined,
    "said": steps.said,
    "queried": sources.queried,
    "sources": sources.sources,
    "file": files.file,
    "log": files.log,
    "number": files.number,
    "json": files.json,
    "self_assessment": assessment.self_assessment,
    "subject": diagnosis.subject,
    "evidence_refs": diagnosis.evidence_refs,
    "output_fact": diagnosis.output_fact,
    "events": clips.events,
    "track": clips.track,
    "offset": clips.offset,
    "plugin": plugged_in.check,
}
_ALL = _ON_RECORDS | _ON_WORK


def carry_out(check: Check, scene: Scene) -> Finding:
    try:
        finding = _ALL[check.name](check.body, scene)
    except Unusable as error:
        named = (path for _, path in check.body.named_files())
        evidence = [each for path in named for each in scene.record.deliveries.evidence(path)]
        finding = Finding(FAIL, str(error), evidence[: files.MOST_SHOWN])
    except PastLimit as error:
        return Finding(INCOMPLETE, str(error), owner=OWNER_HARNESS, code="too_large")
    except plugged_in.Broken as error:
        return error.finding
    is_excusable = check.name in _ON_WORK and finding.status in DECIDED
    return hindrances.unless_excused(finding, scene.record) if is_excusable else finding
