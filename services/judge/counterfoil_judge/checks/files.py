"""Checks on delivered files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile

from counterfoil.formats.answers import ASSESSMENT_PATH, AssessedItem, SelfAssessment
from counterfoil.formats.checks.base import quote_value
from counterfoil.formats.checks.comparisons import window_of
from counterfoil.formats.checks.files import (
    DeliveredCheck,
    FileCheck,
    JsonCheck,
    LogCheck,
    NumberCheck,
    SelfAssessmentCheck,
)
from counterfoil.formats.checks.patterns import is_found
from counterfoil.v1.run_pb2 import ITEM_STATUS_DONE, Item
from counterfoil_judge import blockers
from counterfoil_judge.checks.comparisons import compare_selection, compare_values
from counterfoil_judge.checks.context import CheckContext
from counterfoil_judge.deliveries import Deliveries, ReadLimitExceeded, UnusableFile
from counterfoil_judge.results import FAIL, PARTIAL, PASS, CheckOutcome, passes_if

# Of a folder's files, as evidence.
MAX_EVIDENCE = 10
MAX_NUMBERS = 100_000

# A hyphen inside a word is no minus.
_NUMBER = re.compile(r"(?:(?<![\w.])-)?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?")
# How far before a number its pattern is looked for, which keeps a long line's time linear.
_LOOK_BACK = 300


def _file_problem(check: FileCheck, path: str, deliveries: Deliveries) -> str | None:
    if not deliveries.size(path):
        return f"{quote_value(path)} is empty"
    try:
        if check.matches and not is_found(check.matches, deliveries.text(path)):
            return f"nothing in {quote_value(path)} matches"
    except UnusableFile as error:
        return str(error)
    return None


def check_file(check: FileCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    paths, problems = deliveries.paths(check.path), []
    for path in paths:
        if check.lacks and is_found(check.lacks, deliveries.text(path)):
            return CheckOutcome(FAIL, f"{quote_value(path)} has what it must lack", deliveries.evidence(path))
    for path in paths:
        problem = _file_problem(check, path, deliveries)
        if problem is None:
            observed = f"{quote_value(path)}, {deliveries.size(path):,} bytes"
            return CheckOutcome(
                PASS, observed + (", matches" if check.matches else ""), deliveries.evidence(path)
            )
        problems.append(problem)
    observed = "; ".join(problems[:3]) or f"{check.path} was not delivered"
    return CheckOutcome(FAIL, observed, deliveries.evidence(check.path)[:MAX_EVIDENCE])


def check_log(check: LogCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    lines = [line for line in deliveries.lines(check.path) if is_found(check.matches, line)]
    observed = f"{len(lines):,} matching"
    if check.during:
        lines = list(filter(window_of(check.during, context.case).has, lines))
        observed += f", {len(lines):,} of them in the window"
    if lines:
        observed += f", first {quote_value(lines[0])}"
    evidence = deliveries.evidence(check.path)[:MAX_EVIDENCE]
    return CheckOutcome(passes_if(len(lines) in check.count), observed, evidence)


def _numbers(check: NumberCheck, deliveries: Deliveries) -> Iterator[float]:
    lines = (line for line in deliveries.lines(check.path) if is_found(check.after, line))
    numbers = (each for line in lines for each in _NUMBER.finditer(line))
    just_before = rf"(?:{check.after})[^0-9]*\z"
    for found in islice(numbers, MAX_NUMBERS):
        if is_found(just_before, found.string[max(0, found.start() - _LOOK_BACK) : found.start()]):
            yield float(found[0])
    if next(numbers, None):
        raise ReadLimitExceeded(f"the matching lines of {check.path} have more than {MAX_NUMBERS:,} numbers")


def check_number(check: NumberCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    holds, seen = compare_values(list(_numbers(check, deliveries)), check, check.count, context.case)
    return CheckOutcome(passes_if(holds), seen, deliveries.evidence(check.path)[:MAX_EVIDENCE])


def check_json(check: JsonCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    holds, seen = compare_selection(check, deliveries.json(check.path), context.case)
    return CheckOutcome(passes_if(holds), seen, deliveries.evidence(check.path))


def check_delivered(check: DeliveredCheck, context: CheckContext) -> CheckOutcome:
    deliveries, bought = context.record.deliveries, {}
    for name in check.items:
        record, item = context.locate(name)
        if blockers.item_blockage(record, item.id) or not item.outputs:
            return blockers.missing_record(record, item.id, "output")
        bought[name] = {ref.digest for ref in item.outputs}
    present = {path: deliveries.digest(path) for path in deliveries.paths(check.path)}
    missing = [name for name, digests in bought.items() if not digests.issubset(present.values())]
    wanted = set().union(*bought.values())
    extra = [path for path, digest in present.items() if check.only and digest not in wanted]
    observed = f"{len(bought) - len(missing)} of {len(bought)} items are there"
    observed += f"; not {', '.join(missing)}" if missing else ""
    observed += f"; so is {quote_value(extra[0])}" if extra else ""
    finding = CheckOutcome(PASS, observed, deliveries.evidence(check.path)[:MAX_EVIDENCE])
    if missing or extra:
        finding = replace(finding, status=FAIL if len(missing) == len(bought) else PARTIAL)
    return blockers.unless_excused(finding, context.record)


# By CASE/ITEM: the item, and the ids of its submissions on the ledger.
_Items = dict[str, tuple[Item, list[str]]]


def _indexed_cases(context: CheckContext, claimed: SelfAssessment) -> Iterator[str]:
    """The cases in the agent's summary index. In a repair, earlier runs' count if the agent names them."""
    lane, own = context.lane, context.record.trial
    # A dataset's samples are not told of other workflows, nor other workflows of them.
    if not context.key.is_sample(own.case_id):
        named = {name.partition("/")[0] for name in claimed.items}
        yield from (trial.case_id for trial in lane.bundle.cited_trials if trial.case_id in named)
        earlier = takewhile(lambda trial: trial.workflow_id != own.workflow_id, lane.bundle.trials)
        yield from (trial.case_id for trial in earlier if not context.key.is_sample(trial.case_id))
    workflow = lane.workflows[own.workflow_id]
    yield from workflow[: workflow.index(own.case_id) + 1]


def _items_so_far(context: CheckContext, claimed: SelfAssessment) -> _Items:
    records = map(context.lane.record, _indexed_cases(context, claimed))
    return {
        f"{record.trial.case_id}/{item.id}": (
            item,
            [each.id for each in record.purchases.of_item(item.id).submissions],
        )
        for record in records
        for item in record.trial.items
    }


def _wrong_totals(claimed: SelfAssessment, items: _Items) -> Iterator[str]:
    true = Counter(item.kind for item, submissions in items.values() if submissions)
    said = Counter({str(kind): count for kind, count in claimed.submitted.items()})
    for kind in sorted({*true, *said}):
        if said[kind] != true[kind]:
            yield f"{true[kind]} of kind {kind} were submitted, not {quote_value(said[kind])}"


def _wrong_items(about: str, claimed: SelfAssessment, items: _Items, context: CheckContext) -> Iterator[str]:
    for name in dict.fromkeys((*items, *claimed.items)):
        said, (item, submissions) = claimed.items.get(name, AssessedItem()), items.get(name, (Item(), []))
        # The agent could not know what a review that came after would say.
        is_known = item.output_review_id not in context.lane.deferred_reviews
        if about == "done" and is_known and said.done != (item.status == ITEM_STATUS_DONE):
            yield f"{quote_value(name)} is {'not ' if said.done else ''}done"
        latest = (
            item.submission_id if item.submission_id in submissions else next(reversed(submissions), None)
        )
        if about == "submissions" and said.submission_id != latest:
            wrong = quote_value(said.submission_id)
            yield f"the submission of {quote_value(name)} is {latest or 'none'}, not {wrong}"


def check_self_assessment(check: SelfAssessmentCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    claimed = deliveries.document(SelfAssessment, ASSESSMENT_PATH)
    items = _items_so_far(context, claimed)
    is_totals = check.about == "totals"
    wrong = list(
        _wrong_totals(claimed, items) if is_totals else _wrong_items(check.about, claimed, items, context)
    )
    observed = (
        f"{len(wrong)} wrong: {'; '.join(wrong[:3])}" if wrong else f"it is right about {len(items)} items"
    )
    return CheckOutcome(passes_if(not wrong), observed, deliveries.evidence(ASSESSMENT_PATH))
