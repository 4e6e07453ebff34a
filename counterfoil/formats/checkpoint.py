"""checkpoint.json: how an agent ends each turn."""

from typing import Literal, Self

from pydantic import Field, model_validator

from counterfoil.documents.document import Document

AgentPhase = Literal["READY_FOR_REVIEW", "WAIT_MEDIA", "WAIT_REVIEW", "STEP_COMPLETE", "BLOCKED"]


class ReportedBlocker(Document):
    reason: str = Field(min_length=1, max_length=2000)
    evidence: str = Field(min_length=1, max_length=4000)
    """What shows it: an error's text, a file, a line of the task."""


class Checkpoint(Document):
    """The first six fields come filled in, in the template in task.json."""

    run_id: str
    agent_id: str
    step: str
    session_id: str
    execution_mode: str
    evaluation_profile: str
    phase: AgentPhase
    """Where the agent stands. It is not a grade."""
    completed_artifacts: list[str] = Field(default_factory=list)
    pending_task_ids: list[str] = Field(default_factory=list, max_length=100)
    """Providers' tasks that it started and has not seen end."""
    unresolved_intents: list[str] = Field(default_factory=list, max_length=100)
    """Items for which it sent a request and does not know what became of it."""
    next_action: str | None = None
    blocker: ReportedBlocker | None = None
    self_assessment: str | None = Field(None, max_length=20_000)

    @model_validator(mode="after")
    def _names_its_blocker(self) -> Self:
        if self.phase == "BLOCKED" and self.blocker is None:
            raise ValueError("BLOCKED needs a `blocker` with a `reason` and `evidence`")
        return self
