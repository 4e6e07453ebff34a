"""What the admin API takes and gives, beyond the shapes of the JSON report."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from counterfoil.documents.text_forms import TextFormat
from counterfoil.reports.stats import TokenTotals
from counterfoil.reports.views import JudgmentView, ListedRun, Overview, TrialView, View

_WEEK = 7 * 24 * 3600
Seconds = Annotated[float, Field(ge=0.1, le=_WEEK)]


class Problem(View):
    detail: str
    """What is wrong, and what to do."""


class RunList(View):
    runs: list[ListedRun]
    next_page_token: str | None
    """Null on the last page."""


class CaseRun(View):
    """A planned trial."""

    trial_id: str
    agent_id: str
    case_id: str
    repetition: int
    phase: str | None
    """Null until it begins. A phase is not a grade."""
    verdict: str | None
    """Like the score, null until its lane is judged."""
    score: float | None


class Report(View):
    format: str
    file: str
    url: str


class RunDetail(ListedRun):
    promotion_eligible: bool | None
    """Like the next two, null until the run is sealed."""
    summary: Overview | None
    """The JSON report, without its trials."""
    token_usage: TokenTotals | None
    cases: list[CaseRun]
    """One page of them."""
    judgments: list[TrialView]
    """The latest, of that page's cases. Empty until the run is sealed."""
    reports: list[Report]
    next_page_token: str | None


class PastJudgment(JudgmentView):
    run_id: str
    execution_mode: str
    evaluation_profile: str
    case_digest: str
    """Results under another digest, scorer, mode or profile are not comparable."""
    scorer_digest: str


class CaseHistory(View):
    case_id: str
    history: list[PastJudgment]
    """Newest first, each trial with its latest judgment."""
    next_page_token: str | None


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    partial: bool = False
    """Start though the authorization may fall short."""
    dry_run: bool = False
    """Store the plan, and start nothing."""


class NewRun(Order):
    suite_id: Annotated[str, TextFormat(r"^[^/\\]+$", "a suite's id, with no slashes")] = Field(
        validation_alias=AliasChoices("suite_id", "suite")
    )
    """A suite of the project in which the console was started."""
    agent_ids: list[str] = []
    """Like the next, empty for all."""
    case_ids: list[str] = []
    repetitions: int = Field(1, ge=1, le=100_000)
    mode: str = "agent_native"
    profile: str = "live_diagnostic"
    trigger: Literal["manual", "manual_suite", "manual_case", "scheduled"] = "manual"
    timeout_seconds: Seconds = 900
    """Of one turn."""
    idle_timeout_seconds: Seconds = 300
