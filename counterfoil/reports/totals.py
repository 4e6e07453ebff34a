"""Sums of verdicts, money and tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from counterfoil.reports.folder import JudgedTrial
from counterfoil.v1.judge_pb2 import VERDICT_FAIL, VERDICT_INVALID, VERDICT_PASS, Judgment
from counterfoil.v1.names import word_of
from counterfoil.v1.purchase_pb2 import ModelCall, RefusalReason, Submission
from counterfoil.v1.run_pb2 import Bundle

Spender = Bundle | JudgedTrial


@dataclass(frozen=True)
class Tally:
    planned: int
    passed: int
    failed: int
    invalid: int
    # Those of the passes that rest on a golden input, and so are no pass of the chain.
    isolated_passes: int
    total_score: float
    # Over every planned trial, the invalid ones too. None when none was planned.
    mean_score: float | None


@dataclass(frozen=True)
class Spending:
    """In micro-units. What has no confirmed charge yet counts as held."""

    charged: int
    held: int


@dataclass(frozen=True)
class Tokens:
    """Each sum is over the calls that reported it, and None where none did."""

    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    reasoning: int | None
    total: int | None
    calls: int
    calls_without_usage: int


def is_isolated_pass(judgment: Judgment) -> bool:
    return judgment.isolated_step and judgment.verdict == VERDICT_PASS


def is_participants(call: ModelCall) -> bool:
    """Whether the agent made it, and not its reviewer or a probe."""
    return call.booked_to == "participant"


def tally(trials: Sequence[JudgedTrial]) -> Tally:
    verdicts = Counter(trial.judgment.verdict for trial in trials)
    scores = [trial.judgment.score for trial in trials]
    return Tally(
        planned=len(trials),
        passed=verdicts[VERDICT_PASS],
        failed=verdicts[VERDICT_FAIL],
        invalid=verdicts[VERDICT_INVALID],
        isolated_passes=sum(is_isolated_pass(trial.judgment) for trial in trials),
        total_score=round(sum(scores), 2),
        mean_score=round(fmean(scores), 2) if scores else None,
    )


def sum_of(paid: Sequence[Submission | ModelCall]) -> Spending:
    return Spending(sum(entry.charge_micros for entry in paid), sum(entry.held_micros for entry in paid))


def spending(spenders: Iterable[Spender]) -> Spending:
    paid: list[Submission | ModelCall] = []
    for spender in spenders:
        paid += [*spender.submissions, *spender.model_calls]
    return sum_of(paid)


def own_spending(trials: Sequence[JudgedTrial]) -> Spending:
    """Without what it cost to review them."""
    calls = [call for trial in trials for call in trial.model_calls if is_participants(call)]
    return sum_of([*calls, *(submission for trial in trials for submission in trial.submissions)])


def refusals(trials: Iterable[JudgedTrial]) -> dict[str, int]:
    """Of the agents' own requests, by reason, the commonest first."""
    own = (each for trial in trials for each in trial.refusals if each.booked_to in ("", "participant"))
    return dict(Counter(word_of(RefusalReason, each.reason) or "" for each in own).most_common())


def tokens(spenders: Iterable[Spender]) -> Tokens:
    return tokens_of(call for spender in spenders for call in spender.model_calls)


def tokens_of(calls: Iterable[ModelCall]) -> Tokens:
    reports = [{field.name: count for field, count in call.usage.ListFields()} for call in calls]

    def reported(*names: str) -> int | None:
        counts = [report[name] for report in reports for name in names if name in report]
        return sum(counts) if counts else None

    return Tokens(
        input=reported("input_tokens"),
        output=reported("output_tokens"),
        cache_read=reported("cache_read_tokens"),
        cache_write=reported("cache_write_tokens"),
        reasoning=reported("reasoning_tokens"),
        total=reported("input_tokens", "output_tokens"),
        calls=len(reports),
        calls_without_usage=sum(not report.keys() >= {"input_tokens", "output_tokens"} for report in reports),
    )
