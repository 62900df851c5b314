"""The tail bound for marks. Symbols t are drawn uniformly, independently of the scores v[j, k].

With S = sum of v[j, t[j]], Markov's inequality bounds the chance of so large an S, for any λ > 0:

    exp(cumulant - observed),  observed = λ S,  cumulant = sum of log mean_k exp(λ v[j, k])

The scores are fixed before t is looked at, so the best λ may be taken.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt.evidence.scoring import Floats, count_targets, score_targets

_LAMBDAS = 2 ** np.linspace(-6, 6, 97)  # The values that are tried for λ.
_SMALLEST = 1e-300
_COUNTS_SHARE = 0.1  # The share of a seal's allowed error for counts. Rarity scores have the rest.


class Tail(NamedTuple):
    """The bound's two sums, to two decimals: more digits would tell a suspect about the draw."""

    observed: float
    cumulant: float

    @property
    def chance(self) -> float:
        return max(_SMALLEST, math.exp(min(0, round(self.cumulant - self.observed, 2))))


def seal_tail(possible: NDArray[np.bool_], drawn: NDArray[np.int64]) -> Tail:
    """Bound a seal of triggers by the better of two scorings, each divided by its share of error.

    Scoring by rarity finds a seal that has faded, and by count finds one despite failed queries.
    """
    by_rarity = targets_tail(*score_targets(possible), drawn, 1 - _COUNTS_SHARE)
    by_count = counts_tail(*count_targets(possible), drawn, _COUNTS_SHARE)
    return min(by_rarity, by_count, key=lambda tail: tail.chance)


def counts_tail(sure: Floats, unknown: Floats, drawn: NDArray[np.int64], share: float = 1) -> Tail:
    """Bound the chance of these counts, whichever classes the `unknown` answers would have been.

    The bound is convex in the counts, so it is worst if all go to the leading undrawn class.
    """
    classes = np.arange(sure.shape[1])
    rivals = np.where(classes == drawn[:, None], -1, sure).argmax(axis=1)
    return _tail(sure + unknown[:, None] * (classes == rivals[:, None]), drawn, -math.log(share))


def targets_tail(low: Floats, high: Floats, drawn: NDArray[np.int64], share: float = 1) -> Tail:
    """Bound the chance for any scores between `low` and `high`, which are [symbols, classes].

    The worst case is the lowest score for each drawn class, and the highest for every other.
    """
    is_drawn = np.arange(low.shape[1]) == drawn[:, None]
    return _tail(np.where(is_drawn, low, high), drawn, -math.log(share))


def signs_tail(c: Floats, reach: Floats, signs: NDArray[np.int8]) -> Tail:
    """Bound the chance for any estimate c + B u with u in [-1, 1], where B is `reach`.

    The bound's log is the sum of log cosh(λ c) - λ c t. The second derivative of log cosh is at
    most 1, so a step d = B u adds at most λ (tanh(λ c) - t) · d + λ² |d|² / 2.
    """
    bits, failures = reach.shape
    slack = np.zeros_like(_LAMBDAS)
    if failures:
        slopes = (np.tanh(np.outer(_LAMBDAS, c)) - signs) @ reach
        gram = reach.T @ reach if failures < bits else reach @ reach.T
        longest = failures * np.linalg.eigvalsh(gram)[-1]  # |d|² is at most this.
        slack = _LAMBDAS * np.abs(slopes).sum(axis=1) + _LAMBDAS**2 * longest / 2
    return _tail(np.column_stack([-c, c]), (signs > 0).astype(np.int64), slack)


def _tail(scores: Floats, drawn: NDArray[np.int64], slack: Floats | float = 0) -> Tail:
    symbols, values = scores.shape
    observed = _LAMBDAS * scores[np.arange(symbols), drawn].sum()
    sums = np.array([np.logaddexp.reduce(tilt * scores, axis=1).sum() for tilt in _LAMBDAS])
    logs = np.ceil(100 * (sums - symbols * math.log(values) + slack - observed)) / 100
    best = logs.argmin()
    stated = round(float(observed[best]), 2)
    return Tail(stated, round(stated + float(logs[best]), 2))
