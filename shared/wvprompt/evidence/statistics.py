"""Pure functions from counts to p-values."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

from wvprompt.claims.claim import Claim
from wvprompt.claims.probe_sets import sets_of
from wvprompt.claims.views import PLAIN, VIEWS

ALPHA = 1e-6  # The largest p-value that gives `copy`.
UNTIL = 1e-12  # By default, an audit goes on until its p-value is this small.
PAPER_THRESHOLD = 1e-7  # The paper calls a prompt pirated where its t-test gives more than this.


def rounded_up(p_value: float) -> str:
    """Format to two digits, rounding up: a bound that is rounded down is no longer a bound."""
    ceiling = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(str(p_value)))
    return f"{ceiling:.1e}" if 0 < ceiling < 0.001 else f"{ceiling:g}"


def _at_least(heads: int, coins: int) -> int:
    return sum(math.comb(coins, count) for count in range(heads, coins + 1))


def binomial_tail(heads: int, coins: int) -> float:
    """The chance of at least `heads` among fair coins, in integer arithmetic."""
    return _at_least(heads, coins) / (1 << coins)


def code_p_value(matches: int, bits: int, licence_cap: int, views: int) -> float:
    """Bounds the chance that any licence a claim may ever draw matches this well in any view."""
    return min(1.0, licence_cap * views * _at_least(matches, bits) / (1 << bits))


def matches_needed(bits: int, licence_cap: int, views: int) -> int:
    """The fewest matches that give `copy`. More than `bits` where the code is too short."""
    return bisect_left(
        range(bits + 1), True, key=lambda h: code_p_value(h, bits, licence_cap, views) <= ALPHA
    )


def lifetime(ordinal: int) -> int:
    """The factor for the k-th attempt. The shares 1 / (k (k + 1)) add up to 1 over all k."""
    return ordinal * (ordinal + 1)


def score_needed(claim: Claim) -> float:
    """The code's score that gives `copy` in a new account's first audit, in the plain view."""
    tries = claim.licence_cap * lifetime(2 if claim.has_seal else 1) * lifetime(1)
    if not (sets := sets_of(claim).get("probe")):
        needed = matches_needed(claim.bits, tries, len(VIEWS))
        return (2 * needed - claim.bits) / math.sqrt(claim.bits or 1)
    cells = sets[0].cells(PLAIN)
    return math.sqrt(2 * math.log(tries * cells / ALPHA))


def flips(moved: int, samples: int) -> float:
    """Exact test that the trigger moves more than half of the images to the target."""
    return binomial_tail(moved, samples)


def student_tail(t: float, freedom: int) -> float:
    """The chance that Student's t is at least `t`. SciPy would add 143 MB to the light install."""
    if t <= 0:
        return 1 - student_tail(-t, freedom) if t else 0.5
    x, rest = freedom / (freedom + t * t), t * t / (freedom + t * t)
    if t < 2:  # Use whichever of the two series converges quickly.
        return (1 - _incomplete_beta(0.5, freedom / 2, rest, x)) / 2
    return _incomplete_beta(freedom / 2, 0.5, x, rest) / 2


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """The regularised incomplete beta function, by its hypergeometric series. `rest` is 1 - x."""
    total, term, n = 0.0, 1.0, 0
    while total + term > total:
        total, term, n = total + term, term * x * (a + b + n) / (a + 1 + n), n + 1
    gammas = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
    return float(x**a * rest**b) * math.exp(gammas) * total


def paired_t(differences: Sequence[int]) -> float:
    """The t statistic: 0 if all differences are 0, and infinite if they are otherwise equal."""
    mean, deviation = statistics.fmean(differences), statistics.stdev(differences)
    if deviation == 0:
        return math.copysign(math.inf, mean) if mean else 0.0
    return mean / deviation * math.sqrt(len(differences))


def _upper_tail(differences: Sequence[int]) -> float:
    """The one-tailed p-value of a paired t-test, also where the differences do not vary."""
    if len(set(differences)) == 1:
        return float(differences[0] <= 0)
    return student_tail(paired_t(differences), len(differences) - 1)


def paper_t_test(owner: Sequence[int], suspect: Sequence[int]) -> float | None:
    """The paper's two-tailed paired t-test on class indices, where a large p means alike.

    It depends on how classes are numbered, so it never decides. None with fewer than two pairs.
    """
    differences = [ours - theirs for ours, theirs in zip(owner, suspect, strict=True)]
    if len(differences) < 2:
        return None
    if sum(differences) < 0:
        differences = [-difference for difference in differences]
    return min(1.0, 2 * _upper_tail(differences))


def proposition_1(triggered: Sequence[bool], clean: Sequence[bool]) -> float:
    """One-tailed paired t-test that the target is answered more with the trigger than without."""
    differences = [after - before for after, before in zip(triggered, clean, strict=True)]
    return _upper_tail(differences) if len(differences) >= 2 else 1.0
