"""How far a mean of per-case differences, each from -1 to 1, may be from the truth."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 10_000
# Both come from the simulation in benchmarks/coverage.py.
MIN_CASES = 30
MIN_VARIED_CASES = 10

_TAIL = (1 - CONFIDENCE) / 2
_DRAWS_PER_BATCH = 1 << 20

_Bounds = tuple[float, float]


def bootstrap(differences: Sequence[float], seed: int) -> _Bounds:
    """The percentile interval. The cases are sorted first, so their names and order change nothing."""
    return _bootstrap(tuple(sorted(differences)), seed)


@lru_cache(maxsize=8)
def _bootstrap(differences: tuple[float, ...], seed: int) -> _Bounds:
    values, count = np.array(differences), len(differences)
    generator, batch = np.random.default_rng(seed), max(1, _DRAWS_PER_BATCH // count)
    means = [
        values[generator.integers(0, count, (min(batch, RESAMPLES - done), count))].mean(axis=1)
        for done in range(0, RESAMPLES, batch)
    ]
    low, high = np.quantile(np.concatenate(means), [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def varied_cases(differences: Sequence[float]) -> int:
    """How many differ from the most common difference."""
    return len(differences) - max(Counter(differences).values())


def is_degenerate(differences: Sequence[float]) -> bool:
    """Resampling cannot show what it has barely seen: if all cases are alike, it claims certainty."""
    return varied_cases(differences) < MIN_VARIED_CASES


def _divergence(seen: float, truth: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((seen, truth), (1 - seen, 1 - truth)) if p > 0)


def _upper_bound(seen: float, count: int) -> float:
    """Hoeffding's bound in its relative-entropy form, for values from 0 to 1."""
    # Each end of a range rests on two of these, which share its tail.
    allowed = math.log(2 / _TAIL) / count
    low, high = seen, 1.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _divergence(seen, middle) <= allowed else (low, middle)
    return high


def distribution_free(differences: Sequence[float]) -> _Bounds:
    """Wider than the bootstrap, and true of any data. Gains and losses are bounded apart."""
    count = len(differences)
    gain = fmean(max(each, 0) for each in differences)
    loss = fmean(max(-each, 0) for each in differences)
    least_gain, least_loss = (1 - _upper_bound(1 - seen, count) for seen in (gain, loss))
    return least_gain - _upper_bound(loss, count), _upper_bound(gain, count) - least_loss


def confidence_interval(differences: Sequence[float], seed: int) -> _Bounds:
    return distribution_free(differences) if is_degenerate(differences) else bootstrap(differences, seed)
