"""From an interval to a decision, and what an open question still needs."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from iommu_testbed.stats.estimate import Estimate, critical

POWER = 0.8
MOST_BOOTS = 1000


class Outcome(IntEnum):
    OPEN = 0
    WITHIN = 1
    ABOVE = 2
    BELOW = 3


def decide(low: ArrayLike, high: ArrayLike, margin: tuple[float, float]) -> NDArray[np.int_]:
    """The Outcome for each interval of a difference. One too small to matter is WITHIN."""
    lows, highs = np.asarray(low), np.asarray(high)
    return np.select(
        [(lows >= margin[0]) & (highs <= margin[1]), lows > 0, highs < 0],
        [Outcome.WITHIN, Outcome.ABOVE, Outcome.BELOW],
        Outcome.OPEN,
    )


def more_boots(estimate: Estimate, distance: float, comparisons: int = 1) -> int | None:
    """Further boots of each arm until the interval clears a line `distance` from the estimate.

    That is with a chance of POWER, if the estimate and the spread seen so far are the true ones.
    None: more than MOST_BOOTS.
    """
    added = np.arange(1, MOST_BOOTS + 1)
    growth = (estimate.boots + added) / estimate.boots
    freedom = (estimate.freedom + 1) * growth - 1
    errors = critical(freedom, comparisons * estimate.looks) + stdtrit(freedom, POWER)
    enough = errors * estimate.error / np.sqrt(growth) < distance
    return int(added[enough.argmax()]) if enough.any() else None
