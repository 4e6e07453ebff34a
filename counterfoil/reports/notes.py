"""What a reader must know before trusting a run's numbers. Every report carries all of these."""

from collections.abc import Iterator
from pathlib import Path

from counterfoil.clock import format_time
from counterfoil.money import format_money
from counterfoil.reports import provenance, reviews, stats
from counterfoil.reports.early_stop import early_stop_notes
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.formatting import format_list, format_refusals
from counterfoil.reports.layout import FIRST_JUDGMENT, RunFiles
from counterfoil.reports.ledger_rows import list_price_notes
from counterfoil.reports.pruned import describe_pruning
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.stats import (
    comparable_steps,
    inexact_calls,
    token_limit_lifts,
    token_overruns,
    withdrawals,
)
from counterfoil.v1.comparison_pb2 import Rejudgment
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_UNKNOWN
from counterfoil.v1.run_pb2 import Manifest, Readiness
from counterfoil.v1.run_terms import HOST_CONTROLLED

_PARTIAL = {
    "repair_delta": "This is a repair: it runs only what run {} left undone, and enters no ranking.",
    "rerun_failed": "This reruns only the trials that did not pass in run {}, and enters no ranking.",
}


def notes(run: RunFolder) -> list[str]:
    topics = (
        early_stop_notes,
        _conditions,
        _lineage,
        _reuse,
        _provenance,
        _decisions,
        _reviews,
        _readiness,
        _refusals,
        _list_prices,
        _unpriced,
        _money,
        _later_charges,
        _pruning,
        _limits,
        _semantic_judge,
    )
    return [line for topic in topics for line in topic(run)]


def frozen_notes(manifest: Manifest, later: Rejudgment | None) -> list[str]:
    """Those that need no trial's record: from the run's start, or from its latest judgment."""
    number = later.number if later else FIRST_JUDGMENT
    return notes(RunFolder(RunFiles(Path()), manifest, Readiness(), [], [], number, later, None))


def _conditions(run: RunFolder) -> Iterator[str]:
    spec = run.manifest.spec
    if spec.evaluation_profile == "live_diagnostic":
        yield "Profile live_diagnostic runs what is ready. It is not a complete evaluation."
    if spec.isolation == "keys_only":
        found = (check for check in run.readiness.checks if check.name == "isolation")
        why = "".join(f" {check.detail} {check.remedy if run.is_open else ''}".rstrip() for check in found)
        yield f"Isolation keys_only: agents were given no provider key, but ran in no sandbox.{why}"
    unfolded = [each.agent_id for each in spec.participants if each.folding != "on"]
    if spec.concurrency and not run.is_open:
        yield f"Each participant ran up to {spec.concurrency:,} workflows at once."
    if spec.freeze_request and not run.is_open:
        yield "An UNKNOWN or a rejection stopped only that request, and not its channel."
    if 0 < len(unfolded) < len(spec.participants) and not run.is_open:
        yield f"Folding of long tool output is unavailable for {format_list(unfolded)}, and on for the rest."


def _lineage(run: RunFolder) -> Iterator[str]:
    manifest, spec = run.manifest, run.manifest.spec
    if spec.kind in _PARTIAL:
        yield _PARTIAL[spec.kind].format(spec.parent_run_id)
    if changes := [change.what for change in manifest.changes.changes]:
        yield f"Changed since run {spec.parent_run_id}: {format_list(changes)}."
    if unknowns := len(manifest.changes.open_unknowns):
        yield f"It inherits {pluralize(unknowns, 'UNKNOWN purchase')}, with holds and freezes."
    if manifest.HasField("cohort_boundary"):
        yield f"A decision began cohort {spec.cohort_id}. Its runs are never ranked with another cohort's."
    if later := run.rejudgment:
        yield f"This is judgment {later.number}, made at {format_time(later.judged_at)}. {later.why}"
        yield from later.notes


def _reuse(run: RunFolder) -> Iterator[str]:
    if not (reused := stats.reuse_totals(run)):
        return
    spec = run.manifest.spec
    offline = " It was offline, so nothing was sent." if spec.reuse.offline else ""
    yield (
        f"It reuses run {spec.reuse.run_id}, so it does not show how providers answer today, or how fast."
        f"{offline}"
    )
    if run.trials:
        yield (
            f"Reused at no charge: {pluralize(reused.purchases, 'purchase')} and "
            f"{pluralize(reused.model_calls, 'model call')}, which had cost "
            f"{format_money(reused.saved, spec.currency)}."
        )


def _provenance(run: RunFolder) -> Iterator[str]:
    if run.manifest.spec.execution_mode == HOST_CONTROLLED:
        sends = [send for trial in run.trials for send in provenance.host_sends(trial)]
        filled, changed = (
            sum(bool(each.filled_in) for each in sends),
            sum(bool(each.assistance) for each in sends),
        )
        yield "Mode host_controlled_repair: agents only plan, so nothing here shows that they can buy."
        if sends:
            yield (
                f"The host sent {pluralize(len(sends), 'request')}: {filled:,} with frozen fields filled in, "
                f"{changed:,} with assistance (a change of content)."
            )
    borrowed = [each for trial in run.trials for each in provenance.borrowed_inputs(trial)]
    if cited := [each for each in borrowed if each.kind != "golden"]:
        sources = format_list(sorted({each.source_run_id or "" for each in cited}))
        originals = pluralize(len(cited), "approved original")
        yield f"It cites {originals} from {sources}, where the cost is booked."
    if isolated := sorted({judgment.case_id for judgment in run.judgments if judgment.isolated_step}):
        yield f"On golden inputs, a step is tested in isolation and passes no chain: {format_list(isolated)}."


def _decisions(run: RunFolder) -> Iterator[str]:
    for each in withdrawals(run):
        yield (
            f"{each.decided_by} withdrew {each.agent_id} at {each.at}, which revoked "
            f"{pluralize(each.revoked_trials, 'trial')}. Its trials and costs stay in the totals."
        )
    if steps := comparable_steps(run):
        yield (
            f"Steps on which the others are comparable: {format_list(steps.remaining_participants)}. "
            f"On which all are: {format_list(steps.all_participants)}."
        )
    for lift in token_limit_lifts(run):
        sides = "; ".join(
            f"{side.when} it, {side.passed:,} pass, {side.failed:,} fail, {side.invalid:,} invalid"
            for side in lift.sides
        )
        whose = format_list(lift.agent_ids)
        yield f"{lift.decided_by} lifted the token limit of {whose} at {lift.at}: {sides}."


def _reviews(run: RunFolder) -> Iterator[str]:
    for name in reviews.stand_in_reviewers(run):
        yield f'Reviewer "{name}" is a stand-in, not a real judge of quality.'
    for name in reviews.model_reviewers(run):
        yield f'Reviewer "{name}" is a model: what it approved, rejected or rated is model-labelled.'
    if waiting := reviews.waiting_reviews(run):
        count = pluralize(len(waiting), "review")
        yield (
            f"Still waiting when this was judged: {count}. "
            "Answer in the browser with `counterfoil ui`, or see: counterfoil review list"
        )


def _readiness(run: RunFolder) -> Iterator[str]:
    # Isolation has a note of its own.
    checks = [check for check in run.readiness.checks if check.name != "isolation"]
    if blocked := [check for check in checks if check.status == "BLOCKED"]:
        names = format_list(sorted({check.name for check in blocked}))
        cases = format_list(sorted({case for check in blocked for case in check.affected_cases}))
        yield f"Readiness is BLOCKED for {names}, which is not the model's failure. Cases affected: {cases}."
    # For open cases that is only a trial which was too slow to make, and `full` is not theirs to meet.
    unknown = sorted({check.name for check in checks if check.status == "UNKNOWN"})
    if unknown and not run.is_open:
        yield f"Readiness is UNKNOWN for {format_list(unknown)}."


def _refusals(run: RunFolder) -> Iterator[str]:
    """An agent can pass though its requests were refused, and would have done something else otherwise."""
    for agent_id, trials in run.by_agent.items():
        if by_reason := stats.refusal_counts(trials):
            times = pluralize(sum(by_reason.values()), "time")
            affected = pluralize(sum(bool(stats.refusal_counts([trial])) for trial in trials), "trial")
            yield (
                f"{agent_id} was refused {times}, in {affected}: {format_refusals(by_reason)}. "
                "report_detail.txt gives each."
            )


def _list_prices(run: RunFolder) -> Iterator[str]:
    yield from list_price_notes(
        (each for trial in run.trials for each in trial.submissions),
        (each for trial in run.trials for each in trial.model_calls),
    )


def _unpriced(run: RunFolder) -> Iterator[str]:
    held = (each for trial in run.trials for each in trial.submissions if not each.HasField("charge_micros"))
    if models := sorted({each.request.model for each in held if each.unpriced_units}):
        yield (
            f"The provider billed {format_list(models)} in units that the price does not count, so that "
            "money is held and not charged. Give the price a `unit`, such as megapixel, or `max_units`."
        )


def _money(run: RunFolder) -> Iterator[str]:
    if not run.is_open:
        return
    run_id, currency = run.manifest.run_id, run.manifest.spec.currency
    bought = [each for trial in run.trials for each in trial.submissions]
    if unknown := [each for each in bought if each.state == SUBMISSION_STATE_UNKNOWN and each.held_micros]:
        held = format_money(stats.total_spending(unknown).held, currency)
        yield (
            f"When the run ended, no receipt had come for {pluralize(len(unknown), 'purchase')}, so {held} "
            "was held. Look for any that are still unknown with: counterfoil ledger reconcile"
        )
    if unstarted := sum(
        not each.record.turns and each.record.blocker.code == "run_budget" for each in run.trials
    ):
        yield (
            f"The budget ran out, and {pluralize(unstarted, 'trial')} never started. Run those, "
            f"and any that failed, with: counterfoil rerun-failed {run_id} --budget AMOUNT"
        )


def _later_charges(run: RunFolder) -> Iterator[str]:
    later = run.later_charges
    if later and (count := len(later.submissions) + len(later.model_calls)):
        yield f"The amounts include {pluralize(count, 'charge')} settled or booked after the run ended."


def _pruning(run: RunFolder) -> Iterator[str]:
    if run.pruned:
        yield f"{describe_pruning(run.pruned)}. Its records are whole."


def _limits(run: RunFolder) -> Iterator[str]:
    if overruns := token_overruns(run):
        worst = max(overruns, key=lambda each: each.over)
        yield (
            f"Overrun: {pluralize(len(overruns), 'token budget')}. The largest is {worst.agent_id}'s, "
            f"by {worst.over:,} tokens over a limit of {worst.limit:,}."
        )
    if unsure := inexact_calls(run):
        yield (
            f"{pluralize(len(unsure), 'model call')} could not be bounded or measured exactly. "
            "A budget may have been passed: report_detail.txt gives each, with any overrun."
        )


def _semantic_judge(run: RunFolder) -> Iterator[str]:
    if asked := [trial for trial in run.trials if trial.judgment.HasField("semantic")]:
        given = sum(trial.shadow is not None and trial.shadow.status == "ok" for trial in asked)
        yield (
            f"The semantic shadow has an opinion on {given:,} of {pluralize(len(asked), 'trial')}. "
            "It is a shadow: no verdict, score or gate here includes it."
        )
