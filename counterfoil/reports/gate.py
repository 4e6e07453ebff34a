"""The gate: what must hold for a run to pass, and whether it does."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any, Self

from counterfoil.errors import InputError
from counterfoil.paired_stats.inference import WORSE
from counterfoil.reports.comparison import (
    describe_more_cases,
    format_interval,
    format_percent,
    format_points,
    format_rating_bounds,
)
from counterfoil.reports.folder import RunFolder
from counterfoil.reports.layout import FORMAT
from counterfoil.reports.measurements import chain_verdict
from counterfoil.reports.ratings import format_mean, format_on_scale, mean_marks, ratings_by_agent
from counterfoil.reports.safe_text import pluralize
from counterfoil.reports.stats import counted
from counterfoil.v1.comparison_pb2 import (
    Comparison,
    Contrast,
    Gate,
    GateClause,
    Interval,
    Pairing,
    RatingContrast,
)
from counterfoil.v1.judge_pb2 import VERDICT_INVALID, VERDICT_PASS
from counterfoil.v1.ratings import deciding_review_ids, ratings_of

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
DEFAULT_POLICY = "every_trial_passes"


def _limits_text(given: float | str | Mapping[str, float] | None) -> str | None:
    if isinstance(given, Mapping):
        given = ",".join(f"{name}={limit}" for name, limit in given.items())
    return None if given is None else "".join(str(given).split())


def rating_limits(text: str | None, names: Iterable[str]) -> dict[str, float]:
    """From "4" or "appeal=4,clarity=3". A bare number holds for each of `names` that has none of its own."""
    limits: dict[str, float] = {}
    for term in () if text is None else text.split(","):
        name, _, number = term.rpartition("=")
        if name in limits or not re.fullmatch(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,2})?", number):
            raise InputError(
                f"{text!r} is no limit on a rating. Write it as 3.5, or as appeal=3.5,clarity=4."
            )
        limits[name] = float(number)
    for_all = dict.fromkeys(names, limits.pop("")) if "" in limits else {}
    return for_all | limits


def rating_scales(run: RunFolder) -> dict[str, tuple[float, float]]:
    return {each.name: (each.lowest, each.highest) for made in run.judgments for each in ratings_of(made)}


@dataclass(frozen=True)
class GatePolicy:
    # With none of these two and no limit on a rating, every trial must pass.
    min_pass_rate: float | None = None
    margin: float | None = None
    # What an inconclusive gate counts as.
    inconclusive: str | None = None
    # The digest of the baseline's Measurement. With no margin it is compared, and decides nothing.
    baseline: str | None = None
    # Each as `rating_limits` reads it.
    min_rating: str | None = None
    rating_margin: str | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a run's or a comparison's options."""
        return cls(
            options["min_pass_rate"],
            options["margin"],
            options["inconclusive"],
            min_rating=_limits_text(options["min_rating"]),
            rating_margin=_limits_text(options["rating_margin"]),
        )

    @property
    def has_margin(self) -> bool:
        return self.margin is not None or self.rating_margin is not None

    @property
    def has_clause(self) -> bool:
        return self.has_margin or self.min_pass_rate is not None or self.min_rating is not None

    def check_ratings(self, scales: Mapping[str, tuple[float, float]]) -> None:
        """`scales` has the lowest and the highest of each rating that there is."""
        for option, text in (("--min-rating", self.min_rating), ("--rating-margin", self.rating_margin)):
            if text is not None and not scales:
                raise InputError(f"{option} needs a rating, and no check gives one. Add a `rating` check.")
            for name, limit in rating_limits(text, scales).items():
                if name not in scales:
                    raise InputError(f"{option}: there is no rating {name!r}. There is: {', '.join(scales)}.")
                lowest, highest = scales[name]
                least, most = (lowest, highest) if option == "--min-rating" else (0, highest - lowest)
                if not least <= limit <= most:
                    raise InputError(f"{option} for {name} is from {least:g} to {most:g}. It was {limit:g}.")

    def __post_init__(self) -> None:
        for option, share in (("--min-pass-rate", self.min_pass_rate), ("--margin", self.margin)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{option} is a share from 0 to 1, such as 0.05 for 5%. It was {share:g}.")
        if self.inconclusive not in (None, PASS, FAIL):
            raise InputError(f"--inconclusive is pass or fail. It was {self.inconclusive!r}.")
        rating_limits(self.min_rating, ())
        rating_limits(self.rating_margin, ())

    def to_text(self) -> str:
        terms = [f"{name}={value}" for name, value in asdict(self).items() if value is not None]
        return " ".join(terms) or DEFAULT_POLICY

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            terms: dict[str, Any] = dict(
                term.split("=", 1) for term in text.split() if term != DEFAULT_POLICY
            )
            terms.update({name: float(terms[name]) for name in terms.keys() & {"min_pass_rate", "margin"}})
            return cls(**terms)
        except (TypeError, ValueError):
            raise InputError(f"The run's gate policy, {text!r}, is unknown. Upgrade Counterfoil.") from None


def _outcome(*, passes: bool, fails: bool) -> str:
    if passes:
        return PASS
    return FAIL if fails else INCONCLUSIVE


def _pass_rates(run: RunFolder, least: float) -> Iterator[GateClause]:
    """Counts, with no sampling: it fails only if the invalid trials could not have made up the rest."""
    for agent_id, planned in run.by_agent.items():
        trials = counted(planned)
        which = " up to the early stop" if len(trials) < len(planned) else ""
        verdicts = Counter(chain_verdict(trial.judgment) for trial in trials)
        needed = Fraction(str(least)) * len(trials)
        passed, invalid = verdicts[VERDICT_PASS], verdicts[VERDICT_INVALID]
        unjudged = f", {invalid:,} could not be judged" if invalid else ""
        yield GateClause(
            name="pass_rate",
            agent_id=agent_id,
            outcome=_outcome(passes=passed >= needed, fails=passed + invalid < needed),
            detail=f"{passed:,} of {pluralize(len(trials), 'trial')}{which} passed{unjudged}; "
            f"{format_percent(least)} must.",
        )


def _outcome_within(bounds: Interval, margin: float) -> str:
    # Rounded, so that a bound that is the margin does not fall either side of it by chance.
    low, high = (round(bound + margin, 9) for bound in (bounds.low, bounds.high))
    return _outcome(passes=low >= 0, fails=high < 0)


def _against_margin(contrast: Contrast, margin: float) -> tuple[str, str]:
    if not contrast.HasField("bounds"):
        return INCONCLUSIVE, " ".join(contrast.caveats)
    detail = (
        f"the difference is {format_interval(contrast.bounds)} points; {format_points(-margin)} is allowed."
    )
    return _outcome_within(contrast.bounds, margin), detail


def _unpaired(clause: str, comparison: Comparison | None) -> Iterator[GateClause]:
    """A margin says nothing of an agent that has no baseline."""
    if comparison is None or comparison.refusals:
        why = "there is no baseline." if comparison is None else "the baseline is not comparable."
        yield GateClause(name=clause, outcome=INCONCLUSIVE, detail=why)
        return
    for agent_id in comparison.unpaired_agent_ids:
        yield GateClause(
            name=clause, agent_id=agent_id, outcome=INCONCLUSIVE, detail="the baseline lacks it."
        )


def _margins(comparison: Comparison | None, margin: float) -> Iterator[GateClause]:
    compared = comparison or Comparison()
    for pairing in compared.pairings:
        outcome, detail = _against_margin(pairing.overall, margin)
        if outcome == INCONCLUSIVE and (
            more := compared.more_cases_for_margin.get(pairing.candidate_agent_id)
        ):
            detail += f" {describe_more_cases(more, compared.currency)}"
        yield GateClause(name="margin", agent_id=pairing.candidate_agent_id, outcome=outcome, detail=detail)
    yield from _unpaired("margin", comparison)


def _min_ratings(run: RunFolder, text: str) -> Iterator[GateClause]:
    """Like a pass rate: it fails only if the unknown ratings could not have made up the rest."""
    limits = rating_limits(text, rating_scales(run))
    if not limits:
        yield GateClause(name="min_rating", outcome=INCONCLUSIVE, detail="nothing is rated.")
    for agent_id, means in ratings_by_agent(run).items():
        by_name = {each.name: each for each in means}
        for name, least in limits.items():
            outcome, detail = INCONCLUSIVE, f"nothing is rated on {name}."
            if mean := by_name.get(name):
                outcome = _outcome(passes=mean.possible.low >= least, fails=mean.possible.high < least)
                marks = f" ({'; '.join(mean_marks(mean))})" if mean_marks(mean) else ""
                detail = f"its mean {name} is {format_mean(mean)}{marks}; it must be {least:g}."
            yield GateClause(name="min_rating", agent_id=agent_id, outcome=outcome, detail=detail)


def _against_rating_margin(contrast: RatingContrast | None, name: str, margin: float) -> tuple[str, str]:
    if contrast is None or not contrast.HasField("bounds"):
        return INCONCLUSIVE, f"{name} cannot be compared with the baseline's."
    marks = "; ".join(mean_marks(contrast.baseline, contrast.candidate))
    difference = format_rating_bounds(contrast) + (f" ({marks})" if marks else "")
    allowed = format_on_scale(-margin, contrast.candidate, "+")
    detail = f"the difference in {name} is {difference}; {allowed} is allowed."
    return _outcome_within(contrast.bounds, margin), detail


def _rating_margins(run: RunFolder, comparison: Comparison | None, text: str) -> Iterator[GateClause]:
    limits = rating_limits(text, rating_scales(run))
    if not limits:
        yield GateClause(name="rating_margin", outcome=INCONCLUSIVE, detail="nothing is rated.")
    yield from _unpaired("rating_margin", comparison)
    for pairing in comparison.pairings if comparison else ():
        contrasts = {each.candidate.name: each for each in pairing.ratings}
        for name, margin in limits.items():
            outcome, detail = _against_rating_margin(contrasts.get(name), name, margin)
            yield GateClause(
                name="rating_margin", agent_id=pairing.candidate_agent_id, outcome=outcome, detail=detail
            )


def _waiting_review_ids(policy: GatePolicy, run: RunFolder) -> Iterator[str]:
    """A rating that only measures holds up no gate but one on ratings."""
    on_ratings = policy.min_rating is not None or policy.rating_margin is not None
    for judgment in run.judgments:
        yield from judgment.awaited_review_ids if on_ratings else deciding_review_ids(judgment)


def decide(policy: GatePolicy, run: RunFolder, comparison: Comparison | None) -> Gate:
    gate = Gate(
        format=FORMAT,
        run_id=run.manifest.run_id,
        judgment=run.number,
        policy=policy.to_text(),
        waiting_review_ids=dict.fromkeys(_waiting_review_ids(policy, run)),
        comparison=comparison,
    )
    if policy.min_pass_rate is not None or not policy.has_clause:
        gate.clauses.extend(_pass_rates(run, 1 if policy.min_pass_rate is None else policy.min_pass_rate))
    if policy.margin is not None:
        gate.clauses.extend(_margins(comparison, policy.margin))
    if policy.min_rating is not None:
        gate.clauses.extend(_min_ratings(run, policy.min_rating))
    if policy.rating_margin is not None:
        gate.clauses.extend(_rating_margins(run, comparison, policy.rating_margin))
    if waiting := len(gate.waiting_review_ids):
        gate.clauses.add(
            name="reviews", outcome=INCONCLUSIVE, detail=f"waiting for {pluralize(waiting, 'review')}."
        )
    outcomes = {clause.outcome for clause in gate.clauses}
    gate.outcome = _outcome(passes=outcomes == {PASS}, fails=FAIL in outcomes)
    return gate


def _passes_plainly_less(pairing: Pairing) -> bool:
    overall = pairing.overall
    return overall.conclusion == WORSE or overall.baseline_rate > overall.candidate_rate == 0


def _is_rated_plainly_lower(pairing: Pairing, text: str | None) -> bool:
    limits = rating_limits(text, (each.candidate.name for each in pairing.ratings))
    return any(
        each.conclusion == WORSE or each.baseline.rated > each.candidate.rated == 0
        for each in pairing.ratings
        if each.candidate.name in limits
    )


def regressed_agents(gate: Gate) -> list[str]:
    """Of those not within a margin: the ones shown to be worse, or that lost every pass or rating."""
    undecided = {(each.name, each.agent_id) for each in gate.clauses if each.outcome != PASS}
    rating_margin = GatePolicy.parse(gate.policy).rating_margin
    return [
        each.candidate_agent_id
        for each in gate.comparison.pairings
        if (("margin", each.candidate_agent_id) in undecided and _passes_plainly_less(each))
        or (
            ("rating_margin", each.candidate_agent_id) in undecided
            and _is_rated_plainly_lower(each, rating_margin)
        )
    ]


def counts_as(gate: Gate) -> str:
    """Its outcome, once the policy has said what inconclusive means.

    No policy answers for a reviewer, or passes a plain regression.
    """
    if gate.outcome != INCONCLUSIVE or gate.waiting_review_ids:
        return gate.outcome
    chosen = GatePolicy.parse(gate.policy).inconclusive or INCONCLUSIVE
    return INCONCLUSIVE if chosen == PASS and regressed_agents(gate) else chosen
