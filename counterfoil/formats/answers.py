"""The delivered files whose form the judge knows. An agent that is asked for one is given its schema."""

from pydantic import ConfigDict, Field

from counterfoil.documents.document import Document
from counterfoil.formats.analysis import PATCH_PATH, AnalysisPatch
from counterfoil.kinds import Kind

CLIP_PATH = "clip_analysis.json"
ASSESSMENT_PATH = "self_assessment.json"

_MAX_PASSAGES = 500


class DeliveredDocument(Document):
    # An agent that says more than it was asked for is still comparable.
    model_config = ConfigDict(extra="ignore")


class SeenEvent(DeliveredDocument):
    start: float
    what: str = Field(max_length=2000)


class Passage(DeliveredDocument):
    start: float
    end: float
    text: str = Field("", max_length=2000)


class ClipAnalysis(DeliveredDocument):
    """What happens in a clip. Times are seconds from the start of the whole clip, even for a segment."""

    events: list[SeenEvent] = Field(default_factory=list, max_length=_MAX_PASSAGES)
    speech: list[Passage] = Field(default_factory=list, max_length=_MAX_PASSAGES)
    """What is spoken."""
    subtitles: list[Passage] = Field(default_factory=list, max_length=_MAX_PASSAGES)
    """What is written on the picture."""
    music: list[Passage] = Field(default_factory=list, max_length=_MAX_PASSAGES)
    offset: float | None = None
    """For a segment: where it starts in the whole clip."""


class AssessedItem(DeliveredDocument):
    done: bool = False
    """It was bought and, where a review was awaited, approved."""
    submission_id: str | None = None
    """Its latest submission."""


class SelfAssessment(DeliveredDocument):
    """The agent's account of all its cases so far, from summary.json."""

    items: dict[str, AssessedItem] = Field(default_factory=dict)
    """By CASE/ITEM. One that is left out counts as neither done nor submitted."""
    submitted: dict[Kind, int] = Field(default_factory=dict)
    """How many items of each kind have a submission."""


DELIVERED_FORMATS: dict[str, type[Document]] = {
    PATCH_PATH: AnalysisPatch,
    CLIP_PATH: ClipAnalysis,
    ASSESSMENT_PATH: SelfAssessment,
}
