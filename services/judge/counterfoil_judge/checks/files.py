"""Checks on delivered files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from counterfoil.formats.checks.base import quoted
from counterfoil.formats.checks.comparisons import window_of
from counterfoil.formats.checks.on_files import DeliveredCheck, FileCheck, JsonCheck, LogCheck, NumberCheck
from counterfoil.formats.checks.patterns import is_found
from counterfoil_judge import hindrances
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.checks.selections import selected, weigh
from counterfoil_judge.deliveries import Deliveries, PastLimit, Unusable
from counterfoil_judge.findings import FAIL, PARTIAL, PASS, Finding, passes_if

# Of a folder's files, as evidence.
MOST_SHOWN = 10
MOST_NUMBERS = 100_000

# A hyphen inside a word is no minus.
_NUMBER = re.compile(r"(?:(?<![\w.])-)?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?")
# How far before a number its pattern is looked for, which keeps a long line's time linear.
_LOOK_BACK = 300


def _fault(check: FileCheck, path: str, deliveries: Deliveries) -> str | None:
    if not deliveries.size(path):
        return f"{quoted(path)} is empty"
    try:
        if check.matches and not is_found(check.matches, deliveries.text(path)):
            return f"nothing in {quoted(path)} matches"
    except Unusable as error:
        return str(error)
    return None


def file(check: FileCheck, scene: Scene) -> Finding:
    deliveries = scene.record.deliveries
    paths, faults = deliveries.paths(check.path), []
    for path in paths:
        if check.lacks and is_found(check.lacks, deliveries.text(path)):
            return Finding(FAIL, f"{quoted(path)} has what it must lack", deliveries.evidence(path))
    for path in paths:
        fault = _fault(check, path, deliveries)
        if fault is None:
            observed = f"{quoted(path)}, {deliveries.size(path):,} bytes"
            return Finding(PASS, observed + (", matches" if check.matches else ""), deliveries.evidence(path))
        faults.append(fault)
    observed = "; ".join(faults[:3]) or f"{check.path} was not delivered"
    return Finding(FAIL, observed, deliveries.evidence(check.path)[:MOST_SHOWN])


def log(check: LogCheck, scene: Scene) -> Finding:
    deliveries = scene.record.deliveries
    lines = [line for line in deliveries.lines(check.path) if is_found(check.matches, line)]
    observed = f"{len(lines):,} matching"
    if check.during:
        lines = list(filter(window_of(check.during, scene.case).has, lines))
        observed += f", {len(lines):,} of them in the window"
    if lines:
        observed += f", first {quoted(lines[0])}"
    evidence = deliveries.evidence(check.path)[:MOST_SHOWN]
    return Finding(passes_if(len(lines) in check.count), observed, evidence)


def _numbers(check: NumberCheck, deliveries: Deliveries) -> Iterator[float]:
    lines = (line for line in deliveries.lines(check.path) if is_found(check.after, line))
    numbers, just_before = (
        (each for line in lines for each in _NUMBER.finditer(line)),
        rf"(?:{check.after})[^0-9]*\z",
    )
    for found in islice(numbers, MOST_NUMBERS):
        if is_found(just_before, found.string[max(0, found.start() - _LOOK_BACK) : found.start()]):
            yield float(found[0])
    if next(numbers, None):
        raise PastLimit(f"the matching lines of {check.path} have more than {MOST_NUMBERS:,} numbers")


def number(check: NumberCheck, scene: Scene) -> Finding:
    deliveries = scene.record.deliveries
    holds, seen = weigh(list(_numbers(check, deliveries)), check, check.count, scene.case)
    return Finding(passes_if(holds), seen, deliveries.evidence(check.path)[:MOST_SHOWN])


def json(check: JsonCheck, scene: Scene) -> Finding:
    deliveries = scene.record.deliveries
    holds, seen = selected(check, deliveries.json(check.path), scene.case)
    return Finding(passes_if(holds), seen, deliveries.evidence(check.path))


def delivered(check: DeliveredCheck, scene: Scene) -> Finding:
    deliveries, bought = scene.record.deliveries, {}
    for name in check.items:
        record, item = scene.locate(name)
        if hindrances.of_item(record, item.id) or not item.outputs:
            return hindrances.unrecorded(record, item.id, "output")
        bought[name] = {ref.digest for ref in item.outputs}
    there = {path: deliveries.digest(path) for path in deliveries.paths(check.path)}
    missing = [name for name, digests in bought.items() if not digests.issubset(there.values())]
    wanted = set().union(*bought.values())
    strays = [path for path, digest in there.items() if check.only and digest not in wanted]
    observed = f"{len(bought) - len(missing)} of {len(bought)} items are there"
    observed += f"; not {', '.join(missing)}" if missing else ""
    observed += f"; so is {quoted(strays[0])}" if strays else ""
    finding = Finding(PASS, observed, deliveries.evidence(check.path)[:MOST_SHOWN])
    if missing or strays:
        finding = replace(finding, status=FAIL if len(missing) == len(bought) else PARTIAL)
    return hindrances.unless_excused(finding, scene.record)
