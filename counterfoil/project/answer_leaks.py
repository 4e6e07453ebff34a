"""Finds what would give a case's answer away, and what a diagnosis case's prompt leaves unsaid."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from counterfoil.documents.yaml_nodes import Location
from counterfoil.formats.case import Subject
from counterfoil.formats.expectations import Expectations
from counterfoil.suites.registry import Registry

_START = r"(?<![A-Za-z0-9])"
_VERSION = r"v?\d+(?:\.\d+)+"
# A model may know a ticket or a release by its number, and so recall the answer.
_LEAK_PATTERNS = {
    "a ticket's or a bug's number": re.compile(
        rf"(?i){_START}(?:bug|ticket|issue|jira|defect|cve)[ _:#-]{{0,3}}"
        r"(?:(?:no|id|number)\b[ .:#-]{0,3})?(?:[A-Z]{2,10}-)?\d{3,}"
        r"|/(?:issues|pull)/\d+"
        r"|(?:工单|缺陷)(?:编?号)?[ :\uff1a#]{0,3}[A-Z-]{0,11}\d{3,}"
    ),
    "a fix version": re.compile(
        rf"(?i){_START}(?:fix(?:ed)?|patched|resolved|hotfix)[ _-](?:in[ _-])?(?:version[ _:-]{{1,2}})?"
        rf"{_VERSION}(?![.\d]*\s?(?:s|ms|%|seconds|minutes|hours)\b)"
        rf"|修复版本[ :\uff1a]{{0,2}}{_VERSION}|(?<![\d.]){_VERSION} ?(?:版本)?中?已?修复"
    ),
}
# In an advertisement these are product codes and colours.
_DIAGNOSIS_LEAK_PATTERNS = {
    "a ticket's or a bug's number": re.compile(
        rf"{_START}(?:(?!ISO-|RFC-|SHA-|AES-|HTTP-)[A-Z]{{2,10}}-\d{{3,}}|#\d{{3,}})(?![A-Za-z0-9])"
    )
}


def _phrase(answer: str) -> re.Pattern[str] | None:
    """`disk_full` is also "Disk full", "disk-full" and "DiskFull"."""
    words = re.findall(r"[^\W_]+", answer)
    if not words:
        return None
    return re.compile(_START + r"[\W_]?".join(map(re.escape, words)) + r"(?![A-Za-z0-9])", re.IGNORECASE)


def _root_causes(expected: Expectations) -> Iterator[str]:
    for assertion in expected.assertions:
        fact = assertion.check.output_fact
        if fact and fact.name == "root_cause":
            given = fact.model_dump()
            yield from (
                each for each in (given.get("equals"), *(given.get("one_of") or ())) if isinstance(each, str)
            )


def _seen_by_agent(registry: Registry, case_id: str) -> Iterator[tuple[Location, str, str]]:
    case = registry.case(case_id)
    yield (), "the case's id", case_id
    yield ("prompt", "text"), "the prompt", case.prompt.text
    for name, given in case.inputs.items():
        yield ("inputs", name), "the input's name or path", f"{name} {given.file or ''}"
    for index, path in enumerate(case.deliver):
        yield ("deliver", index), "the path", path


def _without(text: str, harmless: Iterable[str]) -> str:
    for each in filter(None, harmless):
        text = text.replace(each, " ")
    return text


def _is_stated(moment: datetime, prompt: str) -> bool:
    """By its time of day, as written or in UTC. A whole day may be given by its number."""
    for each in (moment, moment.astimezone(UTC)):
        if re.search(rf"(?<!\d)0?{each.hour}(?:[:.\uff1a]{each.minute:02d}| ?[点时])", prompt):
            return True
        if not each.hour and not each.minute and re.search(rf"(?<!\d)0?{each.day}(?!\d)", prompt):
            return True
    return False


def _missing_from_prompt(subject: Subject, prompt: str) -> str | None:
    if subject.id not in prompt:
        return f"its subject, {subject.id}"
    if not (_is_stated(subject.from_, prompt) and _is_stated(subject.to, prompt)):
        return f"its time window, {subject.from_:%H:%M} to {subject.to:%H:%M}"
    return None


def check_leaks(registry: Registry, case_id: str, expected: Expectations) -> None:
    loaded, subject = registry.cases[case_id], registry.case(case_id).subject
    patterns = [*_LEAK_PATTERNS.items(), *(_DIAGNOSIS_LEAK_PATTERNS.items() if subject else ())]
    patterns += (("the case's root cause", each) for each in map(_phrase, _root_causes(expected)) if each)
    harmless = [*registry.suite.not_leaks, subject.id if subject else ""]
    for at, where, text in _seen_by_agent(registry, case_id):
        for what, pattern in patterns:
            if found := pattern.search(_without(text, harmless)):
                raise loaded.error(
                    at,
                    f"{where} gives away {what}: {found[0]!r}. Name the symptom instead. "
                    "If this is no leak, list the text under `not_leaks` in the suite.",
                )
    if subject and (missing := _missing_from_prompt(subject, loaded.value.prompt.text)):
        raise loaded.error(
            ("prompt", "text"),
            f"a diagnosis is asked as a user would ask it, so the prompt must state {missing}.",
        )
