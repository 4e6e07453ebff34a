"""The shape of the JSON report, which the admin API shares. Amounts are decimal strings; unknown is null."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from counterfoil.reports.outside_help import Borrowed, HostSend
from counterfoil.reports.participants import ParticipantResult
from counterfoil.reports.reviews import WaitingReview
from counterfoil.reports.token_limits import Lift, Overrun
from counterfoil.reports.totals import Tokens
from counterfoil.reports.usage import Usage
from counterfoil.reports.withdrawals import ComparableSteps, Withdrawn


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, serialize_by_alias=True, defer_build=True)


class Counts(Shape):
    planned: int
    passed: int | None = Field(serialization_alias="pass")
    """Like the next two, null until the run is judged."""
    fail: int | None
    invalid: int | None


class Score(Shape):
    total: float
    mean: float | None
    """Over all planned trials, the invalid ones too."""


class Money(Shape):
    currency: str
    charged: str
    """Confirmed."""
    held: str
    """The most that what has no confirmed charge can cost."""


class ListedRun(Shape):
    """A run as the dispatcher lists it. Its counts are those that it was sealed with."""

    run_id: str
    status: str
    """planned (a dry run), running, interrupted, paused or sealed."""
    pause_reason: str | None
    suite_id: str
    suite_version: str
    agent_ids: list[str]
    owner: str
    trigger: str
    comparison_status: str
    """review_only, pending or unbaselined."""
    baseline_run_id: str | None
    kind: str
    parent_run_id: str | None
    cohort_id: str
    execution_mode: str
    evaluation_profile: str
    counts: Counts
    money: Money | None
    """Like the next two, null until the run is sealed."""
    tokens: int | None
    cached_tokens: int | None
    created_at: str
    sealed_at: str | None


class AssertionView(Shape):
    id: str
    status: str
    """PASS, FAIL, PARTIAL, BLOCKED, INCOMPLETE, NOT_RUN or N/A."""
    layer: str
    bucket: str
    expected: str
    observed: str
    reason: str | None
    """The blocker or ending behind its status."""
    owner: str | None
    item_id: str | None
    evidence_refs: list[str]


class JudgmentView(Shape):
    judgment_id: str
    trial_id: str
    agent_id: str
    case_id: str
    repetition: int
    verdict: str
    """pass, fail or invalid."""
    isolated_step: bool
    """It rests on a golden input, so it is no pass of the chain."""
    score: float
    invalid_subtype: str | None
    primary_failure_code: str | None
    reason: str | None
    owner: str | None
    """Whose doing it is that it did not pass."""
    contributing_owners: list[str]
    confidence: str | None
    counterfactual_check: str | None
    assertions: list[AssertionView]


class Shadow(Shape):
    """A second opinion. It is in no verdict, score or gate."""

    status: str
    """ok, or why there is no opinion: not_cast, skipped, missing, unsupported, timeout or error."""
    detail: str | None = None
    provider: str | None = None
    model: str | None = None
    model_labelled: bool = False
    share_met: float | None = None
    blended_score: float | None = None


class TrialView(JudgmentView):
    charged: str
    held: str
    tokens: Tokens
    refusals: dict[str, int]
    """How many of the agent's requests were refused, by reason."""
    seconds: dict[str, float | None]
    """Where its time went: participant (thinking), review and provider (waiting), and coordination."""
    host_sends: list[HostSend]
    borrowed: list[Borrowed]
    shadow: Shadow | None


class Change(Shape):
    what: str
    before: str | None
    after: str | None


class ChangeManifest(Shape):
    reason: str | None
    changes: list[Change]
    inherited_unknowns: list[str]


class Check(Shape):
    name: str
    subject: str | None
    status: str
    detail: str | None
    affected_cases: list[str]


class Overview(Shape):
    """A judged run, without its trials."""

    format: Literal[1] = 1
    run_id: str
    judgment: int
    """The run was sealed with number 1."""
    suite_id: str
    suite_version: str
    owner: str
    created_at: str
    execution_mode: str
    evaluation_profile: str
    isolation: str
    concurrency: int | None
    """The most trials at once. Null: one for each participant."""
    freeze: str
    """What an UNKNOWN or a rejected request stopped: its channel, or that request."""
    host_isolation: str | None
    enforcement: str | None
    kind: str | None
    parent_run_id: str | None
    change_manifest: ChangeManifest | None
    cohort_id: str | None
    trigger: str
    comparison_status: str
    baseline_run_id: str | None
    promotion_eligible: bool
    promotion_faults: list[str]
    gate: dict[str, Any] | None
    """Its outcome and clauses, and the comparison with the baseline."""
    counts: Counts
    isolated_passes: int
    """Those of the passes that are no pass of the chain."""
    assertion_counts: dict[str, int]
    score: Score
    money: Money
    tokens: Tokens
    usage: dict[str, Usage]
    participants: list[ParticipantResult]
    ahead: str | None
    """Of a run of open cases: the agent that passed the most of those that were judged for every agent."""
    readiness: list[Check]
    stand_in_reviewers: list[str]
    model_reviewers: list[str]
    waiting_reviews: list[WaitingReview]
    withdrawals: list[Withdrawn]
    comparable_steps: ComparableSteps | None
    token_limit_lifts: list[Lift]
    token_overruns: list[Overrun]
    notes: list[str]
    """What a reader must know before trusting the numbers."""
