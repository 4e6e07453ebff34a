"""Checks on a diagnosis, and on the analysis of a clip."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from counterfoil.documents.document import Name
from counterfoil.formats.analysis import OUTPUT_FACTS, PATCH_PATH
from counterfoil.formats.answers import CLIP_PATH
from counterfoil.formats.case import Case
from counterfoil.formats.checks.base import BaseCheck, Named, listed, quoted
from counterfoil.formats.checks.comparisons import Comparison, window_of
from counterfoil.formats.checks.patterns import Pattern
from counterfoil.formats.checks.plugins import find_plugin


class PatchCheck(BaseCheck):
    def named_files(self) -> Named:
        yield (), PATCH_PATH


class SubjectCheck(PatchCheck):
    """analysis_patch.json parses, and names the case's subject and window."""

    def expected(self, case: Case) -> str:
        assert case.subject is not None
        return f"{quoted(case.subject.id)} {window_of('subject', case)}"


class EvidenceRefsCheck(PatchCheck):
    """Every reference in analysis_patch.json leads to delivered lines."""

    at_least: int = Field(1, ge=1)
    cites: Pattern | None = None
    """One of the lines that it refers to matches."""

    def expected(self, case: Case) -> str:
        return listed(
            f"every reference in {PATCH_PATH} resolves",
            f"there are at least {self.at_least}",
            self.cites and f"a cited line matches /{self.cites}/",
        )


def _fact(name: str) -> str:
    if name not in OUTPUT_FACTS:
        find_plugin("fact", name, built_in=OUTPUT_FACTS)
    return name


class OutputFactCheck(PatchCheck, Comparison):
    """A fact that code draws from analysis_patch.json, or that a plug-in draws from the evidence."""

    name: Annotated[str, AfterValidator(_fact)]

    @model_validator(mode="after")
    def _compares(self) -> Self:
        if not self.compares:
            raise ValueError("say what the fact must be, as with `equals`")
        return self

    def named_files(self) -> Named:
        if self.name in OUTPUT_FACTS:
            yield (), PATCH_PATH

    def expected(self, case: Case) -> str:
        return f"{self.name} is {self.demands(case)}"


class TruthCheck(BaseCheck):
    """clip_analysis.json is held against the case's truth pack."""

    within: float = Field(1, ge=0)
    """How many seconds a time may be off."""
    segment: Name | None = None
    """Only what lies in this segment is asked for. Times still count from the whole clip's start."""

    def named_files(self) -> Named:
        yield (), CLIP_PATH

    def _how(self) -> str:
        return f"{f' of segment {self.segment}' if self.segment else ''}, within {self.within:g} s"


class EventsCheck(TruthCheck):
    """The clip's events are reported, each at its time."""

    at_least: int | None = Field(None, ge=1)
    """Unset: all."""
    extra: int = Field(3, ge=0)
    """How many more may be reported, so that guessing at every second does not pass."""

    def expected(self, case: Case) -> str:
        return f"{self.at_least or 'all'} of the events{self._how()}, and at most {self.extra} others"


class TrackCheck(TruthCheck):
    """All that is spoken, written or played is reported as that, and nothing else is."""

    of: Literal["speech", "subtitles", "music"]
    words: float = Field(0.8, gt=0, le=1)
    """The least share of each passage's words that must be right."""

    def expected(self, case: Case) -> str:
        return f"the {self.of}{self._how()}, and nothing else as {self.of}"


class OffsetCheck(TruthCheck):
    """The `offset` is where the segment starts in the whole clip."""

    segment: Name

    def expected(self, case: Case) -> str:
        return f"the offset{self._how()}"
