"""Checks on analysis_patch.json. Each raises UnusableFile where there is none to read."""

from collections import defaultdict
from itertools import accumulate

from counterfoil.formats.analysis import OUTPUT_FACTS, PATCH_PATH, parse_reference
from counterfoil.formats.checks.base import quote_value
from counterfoil.formats.checks.diagnosis import EvidenceRefsCheck, OutputFactCheck, SubjectCheck
from counterfoil.formats.checks.patterns import is_found
from counterfoil_judge.checks import plugins
from counterfoil_judge.checks.context import CheckContext
from counterfoil_judge.deliveries import Deliveries
from counterfoil_judge.results import FAIL, PARTIAL, PASS, CheckOutcome, passes_if


def check_subject(check: SubjectCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    named, asked, evidence = deliveries.patch.subject, context.case.subject, deliveries.evidence(PATCH_PATH)
    if named is None or asked is None:
        return CheckOutcome(FAIL, "no subject is named", evidence)
    # Never partial: an answer about another subject or another hour is not comparable at all.
    holds = (named.id, named.from_, named.to) == (asked.id, asked.from_, asked.to)
    observed = f"{quote_value(named.id)} from {named.from_.isoformat()} to {named.to.isoformat()}"
    return CheckOutcome(passes_if(holds), observed, evidence)


def _resolves(text: str, deliveries: Deliveries) -> bool:
    reference = parse_reference(text)
    if reference is None or reference.path == PATCH_PATH or reference.path not in deliveries:
        return False
    first, last = reference.lines or (1, 1)
    return 1 <= first <= last <= deliveries.line_count(reference.path)


def _cites(pattern: str, references: list[str], deliveries: Deliveries) -> bool:
    """A reference to a whole file cites no line in particular."""
    spans = defaultdict(list)
    for reference in filter(None, map(parse_reference, references)):
        if reference.lines:
            spans[reference.path].append(reference.lines)
    for path, cited in spans.items():
        matches_up_to = [0, *accumulate(int(is_found(pattern, line)) for line in deliveries.lines(path))]
        if any(matches_up_to[last] > matches_up_to[first - 1] for first, last in cited):
            return True
    return False


def check_evidence_refs(check: EvidenceRefsCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    resolves = {text: _resolves(text, deliveries) for text in deliveries.patch.references}
    valid = [text for text in resolves if resolves[text]]
    broken = [text for text in resolves if not resolves[text]]
    observed = f"{len(valid)} of {len(resolves)} references resolve"
    if broken:
        observed += f"; not {', '.join(map(quote_value, broken[:3]))}"
    holds = not broken and len(valid) >= check.at_least
    if check.cites and not _cites(check.cites, valid, deliveries):
        holds, observed = False, f"{observed}; no cited line matches"
    if holds:
        return CheckOutcome(PASS, observed, deliveries.evidence(PATCH_PATH))
    return CheckOutcome(PARTIAL if valid else FAIL, observed, deliveries.evidence(PATCH_PATH))


def check_output_fact(check: OutputFactCheck, context: CheckContext) -> CheckOutcome:
    deliveries = context.record.deliveries
    if check.name in OUTPUT_FACTS:
        seen, evidence = OUTPUT_FACTS[check.name](deliveries.patch), deliveries.evidence(PATCH_PATH)
    else:
        seen, evidence = plugins.plugin_fact(check.name, context)
    if seen is not None:
        context.facts[check.name] = seen[:200] if isinstance(seen, str) else quote_value(seen)
    observed = f"no {check.name} is given" if seen is None else f"{check.name} is {quote_value(seen)}"
    return CheckOutcome(passes_if(check.holds(seen, context.case)), observed, evidence)
