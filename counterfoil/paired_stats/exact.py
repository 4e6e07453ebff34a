"""The test for a number of cases that was fixed beforehand: Gaffke's test of a bounded mean.

It adds one imaginary case, as bad as a case can be, and asks how often a mean with uniformly random weights
is at most the threshold. Where each case is a win, a loss or a tie, and the threshold is 0, that is the
exact sign test (McNemar's). Unlike the sign test it also takes other thresholds, which gives bounds, and
other scores, so that many small gains do not hide a few large losses.
"""

import math

from counterfoil.paired_stats.differences import Histogram

NAME = "exact paired test over cases"

# The integral is good to about this, so no p-value is said to be smaller.
_PRECISION = 1e-12
_NEGLIGIBLE_DECAY = 32


def p_value(histogram: Histogram, threshold: float) -> float:
    """One-sided: it is small if the true mean is above the threshold."""
    terms = [(value - threshold, count) for value, count in [*histogram.items(), (-1, 1)]]
    terms = [(weight, count) for weight, count in terms if weight and count]
    if all(weight < 0 for weight, _ in terms):
        return 1
    return min(max(_chance_of_negative_sum(terms), _PRECISION), 1)


def _chance_of_negative_sum(terms: list[tuple[float, float]]) -> float:
    """Of `count` standard exponential variables times `weight`, for each term, by Imhof's integral.

    With t = sinh(u) the midpoint rule converges exponentially. The integrand's frequency grows with the
    root of the number of cases.
    """
    scale = math.sqrt(sum(count * weight**2 for weight, count in terms))
    step = 1 / (2 * math.sqrt(sum(count for _, count in terms)) + 4)
    total, decay, u = 0.0, 0.0, step / 2
    while decay < _NEGLIGIBLE_DECAY:
        t = math.sinh(u) / scale
        phase = decay = 0.0
        for weight, count in terms:
            phase += count * math.atan(weight * t)
            decay += count * math.log1p((weight * t) ** 2) / 2
        total += math.sin(phase) * math.exp(-decay) / math.tanh(u)
        u += step
    return 0.5 - total * step / math.pi
