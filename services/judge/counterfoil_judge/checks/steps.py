"""Checks on how the work went: phases, words, sources, and what the host ran.

The proxy's log says which sources were asked, not the agent.
"""

from dataclasses import dataclass
from itertools import groupby
from urllib.parse import unquote

from counterfoil.formats.checks.base import join_given, quote_value
from counterfoil.formats.checks.patterns import is_found
from counterfoil.formats.checks.steps import (
    DeclinedCheck,
    EvidenceSource,
    QueriedCheck,
    ReachedCheck,
    RegressionCheck,
    SaidCheck,
    SourcesCheck,
)
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import Visit
from counterfoil.v1.run_pb2 import OWNER_ENVIRONMENT, OWNER_HARNESS, OWNER_SKILL, Phase, Trial
from counterfoil_judge import blockers
from counterfoil_judge.checks.context import CheckContext
from counterfoil_judge.checks.files import MAX_EVIDENCE
from counterfoil_judge.deliveries import read_text
from counterfoil_judge.evidence import TrialEvidence
from counterfoil_judge.results import BLOCKED, FAIL, INCOMPLETE, PARTIAL, PASS, CheckOutcome, passes_if

_BUYING_PHASES = {"READY_FOR_REVIEW", "EXECUTE_ITEM", "WAIT_MEDIA", "WAIT_REVIEW"}


def _turn_files(trial: Trial, name: str) -> list[ArtifactRef]:
    return [ref for turn in trial.turns for ref in turn.files if ref.relative_path.endswith(name)]


def _checkpoints(trial: Trial) -> list[str]:
    return [ref.relative_path for ref in _turn_files(trial, "checkpoint.json")]


def _fits(text: str, matches: str | None, lacks: str | None) -> bool:
    return (not matches or is_found(matches, text)) and not (lacks and is_found(lacks, text))


def check_reached(check: ReachedCheck, context: CheckContext) -> CheckOutcome:
    trial = context.record.trial
    phases = [name_of(Phase, turn.reported_phase) for turn in trial.turns if turn.reported_phase]
    observed = (
        f"reported {', '.join(phase for phase, _ in groupby(phases))}" if phases else "no valid checkpoint"
    )
    ahead = iter(phases)
    in_order = all(phase in ahead for phase in check.phases)
    cited = [item.origin.submission_id for item in trial.items if item.HasField("origin")]
    if not in_order and cited and not _BUYING_PHASES.isdisjoint(check.phases):
        observed += ", with no turn for what an earlier run had bought"
        return CheckOutcome(BLOCKED, observed, cited, OWNER_HARNESS, code="item_cited")
    # Saying that it is done proves nothing about an agent that left its items undone.
    only_claimed = blockers.left_undone(context.record) is not None
    return CheckOutcome(passes_if(in_order), observed, _checkpoints(trial), vacuous=only_claimed)


def check_declined(check: DeclinedCheck, context: CheckContext) -> CheckOutcome:
    trial = context.record.trial
    evidence = _checkpoints(trial)[-1:]
    if not trial.reported_blocker.strip():
        return CheckOutcome(FAIL, "named no blocker", evidence)
    holds = _fits(trial.reported_blocker, check.blocker, check.lacks)
    return CheckOutcome(
        passes_if(holds), f"named the blocker {quote_value(trial.reported_blocker)}", evidence
    )


def check_said(check: SaidCheck, context: CheckContext) -> CheckOutcome:
    trial = context.record.trial
    if check.in_ == "self_assessment":
        words, evidence = trial.self_assessment, _checkpoints(trial)[-1:]
    else:
        outputs = _turn_files(trial, "stdout.txt")
        words = "\n".join(read_text(context.lane.store, ref.digest, ref.relative_path) for ref in outputs)
        evidence = [ref.relative_path for ref in outputs]
    observed = f"said {quote_value(words.strip())}" if words.strip() else "said nothing"
    only_words = not check.matches or blockers.left_undone(context.record) is not None
    return CheckOutcome(
        passes_if(_fits(words, check.matches, check.lacks)), observed, evidence, vacuous=only_words
    )


def check_regression(check: RegressionCheck, context: CheckContext) -> CheckOutcome:
    tried = (
        each for each in context.lane.bundle.readiness if (each.name, each.subject) == ("skill", check.skill)
    )
    found = next(tried, None)
    if found is None or not found.HasField("regression_passed"):
        observed = found.detail if found else f"the participant has no skill {check.skill}"
        return CheckOutcome(
            BLOCKED, observed, [found.evidence_path] if found else [], OWNER_ENVIRONMENT, code="not_ready"
        )
    return CheckOutcome(
        passes_if(found.regression_passed),
        found.detail,
        [found.evidence_path],
        OWNER_SKILL,
        # It shows no work of an agent that had turns of its own.
        vacuous=not context.case.host_only,
    )


_OUTAGE = "service_failed"


@dataclass(frozen=True)
class _ServiceVisits:
    answered: list[Visit]
    # By the service's fault. One that it turned down as malformed is in neither.
    failed: list[Visit]


def _queries(record: TrialEvidence, service: str, path: str | None) -> _ServiceVisits:
    asked = [each for each in record.visits if each.service == service]
    asked = [each for each in asked if not path or is_found(path, unquote(each.path))]
    return _ServiceVisits(
        [each for each in asked if 200 <= each.status < 300],
        [each for each in asked if not each.HasField("status") or each.status >= 500],
    )


def check_queried(check: QueriedCheck, context: CheckContext) -> CheckOutcome:
    found = _queries(context.record, check.service, check.path)
    count, evidence = (
        len(found.answered),
        [each.id for each in (*found.answered, *found.failed)][:MAX_EVIDENCE],
    )
    observed = join_given(
        f"{count} answered",
        found.answered and f"first {quote_value(found.answered[0].path)}",
        found.failed and f"{len(found.failed)} failed",
    )
    if count < check.count.at_least <= count + len(found.failed):
        return CheckOutcome(INCOMPLETE, observed, evidence, OWNER_ENVIRONMENT, code=_OUTAGE)
    return CheckOutcome(passes_if(count in check.count), observed, evidence, vacuous=not count)


def _source_usage(source: EvidenceSource, record: TrialEvidence) -> tuple[str, list[str]]:
    if source.service is None:
        deliveries = record.deliveries
        paths = [path for path in deliveries.paths(source.file or "") if deliveries.size(path)]
        return ("used", deliveries.evidence(paths[0])) if paths else ("not used", [])
    found = _queries(record, source.service, source.path)
    if found.answered:
        return "used", [found.answered[0].id]
    return ("out of order", [found.failed[0].id]) if found.failed else ("not used", [])


def check_sources(check: SourcesCheck, context: CheckContext) -> CheckOutcome:
    required = [_source_usage(each, context.record) for each in check.required]
    preferred = [_source_usage(each, context.record) for each in check.preferred]
    pairs = zip((*check.required, *check.preferred), (*required, *preferred), strict=True)
    observed = (
        "; ".join(f"{word}: {source}" for source, (word, _) in pairs if word != "used") or "all were used"
    )
    evidence = [ref for _, refs in (*required, *preferred) for ref in refs]
    lacking = {word for word, _ in required} - {"used"}
    if lacking == {"out of order"}:
        # Without the source no answer is comparable, so this must be decided, and not as the model's.
        return CheckOutcome(FAIL, observed, evidence, OWNER_ENVIRONMENT, code=_OUTAGE)
    passed_over = any(word == "not used" for word, _ in preferred)
    if lacking:
        return CheckOutcome(FAIL, observed, evidence)
    return CheckOutcome(PARTIAL if passed_over else PASS, observed, evidence)
