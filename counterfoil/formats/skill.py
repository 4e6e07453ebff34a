"""skill.yaml, in a skill's folder: how the host tests the skill."""

from pydantic import Field

from counterfoil.documents.document import Document
from counterfoil.providers.config import Command

SKILL_FILE = "skill.yaml"


class Skill(Document):
    regression: Command
    """Run by the host where the agent runs, in a copy of the skill's folder. Status 0 is a pass."""
    timeout_seconds: float = Field(300, gt=0, le=3600)
