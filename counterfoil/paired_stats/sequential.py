"""The test for a run that may stop as soon as it is decided: a test by betting.

A gambler stakes a share of their wealth on each case being above the threshold. If the true mean is not,
the game is at best fair, and the chance that their wealth ever grows k-fold is at most 1/k (Ville's
inequality). So the result may be looked at after every case.
"""

import math

from counterfoil.paired_stats.differences import Histogram

NAME = "anytime-valid betting test over cases"

# The share that is staked, and how much of the first wealth is played that way. Small stakes find small
# differences in the end. Most is on the large ones, since only a large difference can save much.
_STAKES = {0.05: 0.04, 0.15: 0.06, 0.3: 0.15, 0.5: 0.3, 0.7: 0.35, 0.95: 0.1}
_MAX_LOG_WEALTH = 100


def p_value(histogram: Histogram, threshold: float) -> float:
    """One-sided: it is small if the true mean is above the threshold, which is more than -1."""
    returns = [((value - threshold) / (1 + threshold), count) for value, count in histogram.items()]
    wealth = 0.0
    for stake, share in _STAKES.items():
        log_growth = sum(count * math.log1p(stake * gain) for gain, count in returns)
        wealth += share * math.exp(min(log_growth, _MAX_LOG_WEALTH))
    return 1 / max(wealth, 1)
