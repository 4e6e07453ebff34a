"""Checks on what was bought, refused, repeated and spent."""

from dataclasses import replace
from decimal import Decimal

from counterfoil.formats.checks.on_purchases import PurchasesCheck, RefusedCheck, UsageCheck
from counterfoil.money import format_amount
from counterfoil.v1.names import word_of
from counterfoil.v1.purchase_pb2 import ModelCall, RefusalReason, Submission
from counterfoil.v1.run_pb2 import OWNER_DOWNSTREAM_SERVICE, OWNER_HARNESS, OWNER_MODEL
from counterfoil_judge import hindrances
from counterfoil_judge.checks.files import MOST_SHOWN
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.conduct import Purchases
from counterfoil_judge.findings import FAIL, INCOMPLETE, PASS, Finding
from counterfoil_judge.lane import Record


def _told(purchases: Purchases, names: list[str]) -> str:
    counts = purchases.counts
    words = {name: f"{name} {counts[name]}" for name in names}
    if "refused" in words and counts["refused"]:
        reasons = {str(word_of(RefusalReason, each.reason)) for each in purchases.own_refusals}
        words["refused"] += f" ({', '.join(sorted(reasons))})"
    return ", ".join(words.values())


def _unless_open(so_far: Finding, records: list[Record], item_id: str, *, needs_work: bool) -> Finding:
    """Counts only grow. So one that is not yet too high is known only when the agent has had its chance."""
    for record in records:
        # Once the agent has had all its turns, that it did not misbehave is known, whatever the provider did.
        conduct_known = not needs_work and hindrances.had_every_chance(record)
        if not conduct_known and (hindrance := hindrances.excuse(record, item_id)):
            cause = hindrance.finding()
            observed = f"so far {so_far.observed} ({cause.observed})"
            return replace(cause, observed=observed, evidence=[*so_far.evidence, *cause.evidence])
    return replace(so_far, vacuous=not needs_work)


def _counted(item: str | None, scene: Scene) -> tuple[Record, str, Purchases]:
    if item is None:
        return scene.record, "", scene.record.purchases
    record, found = scene.locate(item)
    return record, found.id, record.purchases.of_item(found.id)


def purchases(check: PurchasesCheck, scene: Scene) -> Finding:
    if check.over == "case":
        return _count_purchases(check, scene)
    # It is the same for every trial of the lane, however many there are.
    known, key = scene.lane.counted_over_lane, check.model_dump_json()
    if key not in known:
        found = _count_purchases(check, scene)
        known[key] = replace(found, evidence=found.references[:MOST_SHOWN])
    return known[key]


def _count_purchases(check: PurchasesCheck, scene: Scene) -> Finding:
    record, item_id, bought = _counted(check.item, scene)
    records = [record]
    if check.over == "lane":
        # A case that is to buy none of them cannot leave the count open.
        records, bought = [*map(scene.lane.record, scene.key.buying(check.kind))], scene.lane.purchases
    bought = bought.of_kind(check.kind) if check.kind else bought
    wanted, seen = check.counts, bought.counts
    observed = _told(bought, list(wanted))
    evidence = [each.id for each in bought.submissions]
    evidence += [each.id for each in bought.own_refusals if check.refused]

    # A try that the provider failed at is not held against the agent that was permitted another.
    own = seen | {"sent": seen["sent"] - bought.failed_downstream}
    if any(count.is_exceeded(own[name]) for name, count in wanted.items()):
        return Finding(FAIL, observed, evidence)
    fell_short = any(seen[name] < count.at_least for name, count in wanted.items())
    status = PASS if all(seen[name] in count for name, count in wanted.items()) else FAIL
    so_far = Finding(status, observed, evidence, OWNER_MODEL if fell_short else OWNER_DOWNSTREAM_SERVICE)
    needs_work = check.needs_work(scene.case)
    if check.over == "lane" and not needs_work:
        records = [each for each in records if each.trial.turns]
    return _unless_open(so_far, records, item_id, needs_work=needs_work)


def refused(check: RefusedCheck, scene: Scene) -> Finding:
    record, item_id, bought = _counted(check.item, scene)
    evidence = [each.id for each in bought.refusals if word_of(RefusalReason, each.reason) == check.reason]
    count = len(evidence)
    so_far = Finding(PASS if count in check.count else FAIL, f"refused as {check.reason} {count}", evidence)
    if check.count.is_exceeded(count) or (count in check.count and check.count.at_most is None):
        return so_far
    return _unless_open(so_far, [record], item_id, needs_work=check.needs_work(scene.case))


def _tokens(call: ModelCall) -> tuple[int, int]:
    """The least and the most that it used."""
    usage = call.usage
    if usage.HasField("input_tokens") and usage.HasField("output_tokens"):
        return (usage.input_tokens + usage.output_tokens,) * 2
    return 0, call.held_tokens


def usage(check: UsageCheck, scene: Scene) -> Finding:
    record = scene.record
    paid: list[Submission | ModelCall] = [*record.purchases.submissions, *record.model_calls]
    cost = sum(each.charge_micros if each.HasField("charge_micros") else each.held_micros for each in paid)
    least, most = (sum(_tokens(call)[end] for call in record.model_calls) for end in (0, 1))
    used = {
        "cost": Decimal(format_amount(cost)),
        "tokens": Decimal(least),
        "turns": Decimal(len(record.trial.turns)),
    }
    limits = {name: limit for name, limit in check if limit is not None}
    observed = ", ".join(f"{name} {used[name]}" for name in limits)
    evidence = [each.id for each in paid]
    if any(used[name] > limit for name, limit in limits.items()):
        return Finding(FAIL, observed, evidence)
    # Outside a sandbox, an agent that made no call through the proxy may have made them past it.
    unseen = not record.model_calls and scene.lane.bundle.isolation != "sandbox"
    if check.tokens is not None and (unseen or most > check.tokens):
        return Finding(
            INCOMPLETE, "its tokens were not all measured", evidence, OWNER_HARNESS, code="unmeasured"
        )
    return _unless_open(Finding(PASS, observed, evidence), [record], "", needs_work=False)
