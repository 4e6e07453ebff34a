"""Checks on what was planned for an item, and on what was really sent."""

from collections.abc import Iterator

from counterfoil.formats.checks.base import quoted
from counterfoil.formats.checks.on_items import PlanCheck
from counterfoil.formats.checks.on_purchases import RequestCheck
from counterfoil.formats.checks.patterns import is_found
from counterfoil.providers.params import differing_param
from counterfoil.v1.purchase_pb2 import PaidRequest
from counterfoil.v1.run_pb2 import Item, Trial
from counterfoil_judge import hindrances
from counterfoil_judge.checks.scene import Scene, unrecorded_input
from counterfoil_judge.checks.selections import selected
from counterfoil_judge.deliveries import parse, read_text
from counterfoil_judge.findings import Finding, passes_if, status_of


def plan(check: PlanCheck, scene: Scene) -> Finding:
    record, item = scene.locate(check.item)
    if not item.HasField("plan"):
        return hindrances.unrecorded(record, item.id, "plan")
    name = f"the plan of {check.item}"
    holds, seen = selected(
        check, parse(read_text(scene.lane.store, item.plan.digest, name), name), scene.case
    )
    return Finding(passes_if(holds), seen, [item.plan.relative_path])


def _inputs_told(sent: PaidRequest, trial: Trial) -> str:
    names = {ref.digest: name for name, ref in sorted(trial.inputs.items(), reverse=True)}
    used = sorted({names.get(digest, "another file") for digest in sent.inputs})
    return f"uses [{', '.join(used + ['an unidentified file'] * bool(sent.unresolved_inputs))}]"


def _parts(
    check: RequestCheck, sent: PaidRequest, item: Item, trial: Trial, scene: Scene
) -> Iterator[tuple[bool, str]]:
    for name, value in sorted(check.params.items()):
        yield not differing_param({name: value}, sent.params), f"{name} {quoted(sent.params.get(name))}"
    if check.uses is not None:
        wanted = {trial.inputs[name].digest for name in check.uses}
        yield set(sent.inputs) == wanted and not sent.unresolved_inputs, _inputs_told(sent, trial)
    if check.model:
        yield is_found(check.model, sent.model), f"model {quoted(sent.model)}"
    if check.body:
        stored = parse(read_text(scene.lane.store, sent.stored_digest, "the request"), "the request")
        body = stored.get("body") if isinstance(stored, dict) else None
        yield from (selected(each, body, scene.case) for each in check.body)
    if check.as_planned:
        as_planned = sent.content_sha256 == item.plan_content_sha256
        yield as_planned, "as planned" if as_planned else "not as planned"


def request(check: RequestCheck, scene: Scene) -> Finding:
    record, item = scene.locate(check.item)
    tries = record.purchases.of_item(item.id).sent
    if not tries:
        return hindrances.unrecorded(record, item.id, "submission")
    if missing := [name for name in check.uses or () if name not in record.trial.inputs]:
        return unrecorded_input(missing[0])
    latest = next((each for each in tries if each.id == item.submission_id), tries[-1])
    holding, words = zip(*_parts(check, latest.request, item, record.trial, scene), strict=True)
    return Finding(status_of(holding), ", ".join(words), [latest.id])
