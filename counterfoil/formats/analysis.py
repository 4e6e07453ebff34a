"""analysis_patch.json: an agent's diagnosis, with the evidence for it. Its content is untrusted."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ConfigDict, Field, JsonValue

from counterfoil.documents.document import Document
from counterfoil.formats.case import Subject

PATCH_PATH = "analysis_patch.json"

_REFERENCE = re.compile(r"([^#]+)(?:#L([0-9]{1,12})(?:-L([0-9]{1,12}))?)?")


class Claim(Document):
    claim: str
    evidence: list[str] = Field(default_factory=list)
    """Delivered files, whole or in part: `evidences/disk.log`, `...#L3` or `...#L3-L5`."""

    model_config = ConfigDict(extra="ignore")


class NamedSubject(Subject):
    model_config = ConfigDict(extra="ignore")


class AnalysisPatch(Document):
    subject: NamedSubject | None = None
    """What the agent took the question to be about."""
    root_cause: str | None = None
    component: str | None = None
    """Where the fault lies, such as a node or a service."""
    onset: str | None = None
    """When it began, in ISO 8601."""
    ruled_out: list[str] = Field(default_factory=list)
    """Causes that were looked into, and are not it."""
    action: str | None = None
    """What should be done about it."""
    findings: list[Claim] = Field(default_factory=list)

    # An agent that says more than it was asked for is still comparable.
    model_config = ConfigDict(extra="ignore")

    @property
    def references(self) -> list[str]:
        """Each once, in order."""
        return list(dict.fromkeys(text for finding in self.findings for text in finding.evidence))


# What an `output_fact` check may name.
OUTPUT_FACTS: dict[str, Callable[[AnalysisPatch], JsonValue]] = {
    "root_cause": lambda patch: patch.root_cause,
    "component": lambda patch: patch.component,
    "onset": lambda patch: patch.onset,
    "ruled_out": lambda patch: [*patch.ruled_out],
    "action": lambda patch: patch.action,
}


@dataclass(frozen=True)
class Reference:
    path: str
    # Counted from 1, both ends included. None: the whole file.
    lines: tuple[int, int] | None


def parse_reference(text: str) -> Reference | None:
    found = _REFERENCE.fullmatch(text)
    if not found:
        return None
    path, first, last = found.groups()
    return Reference(path.removeprefix("./"), (int(first), int(last or first)) if first else None)
