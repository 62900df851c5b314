"""Estimates the signs of the code vectors from a file's tensors. Nothing here sees a licence.

A copy's parameter is the unmarked one plus the code vectors times the signs. Each row may also have
been scaled, shifted and rounded, so the signs come from a ridge regression that allows for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt.evidence.scoring import Floats
from wvprompt.formats.bundle import Bundle
from wvprompt.tracing.candidates import Candidate, Match, candidates
from wvprompt.tracing.containers import RawTensor
from wvprompt.tracing.heads import realigned
from wvprompt.tracing.values import nearest_values

_EXACT = 1e-10  # A smaller share of a tensor's variance is only the arithmetic's rounding.
_NOISES = np.geomspace(_EXACT, 2, 70)  # The noise levels to try, as shares of that variance.
_FREE_GAIN = 3  # A candidate is penalised if the logarithm of its gain is further from 0.


@dataclass(frozen=True)
class Estimate:
    signs: Floats  # Near +1 or -1 for an exact copy.
    matches: list[Match]
    # Whether the file's form equals the unmarked prompt's, or the rehearsal's, up to rounding.
    has_our_form: bool = False
    is_rehearsal: bool = False


class _Sums(NamedTuple):
    """The regression's sums, after removing each row's mean and its unmarked direction."""

    gram: Floats  # The Gram matrix of the code vectors, [bits, bits].
    along: Floats  # Their dot products with the candidates, [bits, candidates].
    power: Floats  # Each candidate's sum of squares.
    gain: Floats  # The factor that brought `power` to a copy's scale. Infinite if it is constant.
    typical: float  # A copy's sum of squares about its rows' means.
    freedom: int  # Degrees of freedom.


def estimate(bundle: Bundle, raws: Sequence[RawTensor]) -> Estimate:
    """Estimate the signs. Noisy parameters get less weight, so a replaced one does no harm."""
    fits = [fit for name in sorted(bundle.code.vectors) if (fit := _fit(bundle, name, raws))]
    precision, right_side = np.eye(bundle.code.bits), np.zeros(bundle.code.bits)
    for _, own_precision, own_right_side in fits:
        precision, right_side = precision + own_precision, right_side + own_right_side
    signs = np.linalg.solve(precision, right_side).astype(np.float64)
    form = nearest_values(bundle, bundle.prompt.tensors, raws)
    return Estimate(signs, [match for match, _, _ in fits], bool(form and form.is_the_same))


def _fit(
    bundle: Bundle, name: str, raws: Sequence[RawTensor]
) -> tuple[Match, Floats, Floats] | None:
    """Return the candidate most likely to be a copy, and both sides of its normal equations."""
    found = candidates(raws, bundle.prompt.tensors[name].shape)
    if name not in bundle.prompt.form.shapes():
        found += realigned(bundle.prompt.tensors[name], raws)
    if not found or (sums := _sums(bundle, name, found)) is None:
        return None
    energy, axes = np.linalg.eigh(sums.gram)
    real = energy > _EXACT * energy[-1]
    within = np.square(axes[:, real].T @ sums.along) / energy[real, None]
    outside = np.maximum(0, sums.power - within.sum(axis=0))

    # Minus twice the log likelihood of each candidate at each level of noise, for random signs.
    noises = _NOISES[:, None] * sums.typical / max(1, sums.freedom)
    variances = energy[real] + noises
    costs = (1 / variances) @ within + np.log(variances).sum(axis=1, keepdims=True)
    costs += outside / noises + max(0, sums.freedom - real.sum()) * np.log(noises)
    # With two classes, float16 misread as bfloat16 can fit in all but scale, so penalise the gain.
    costs += max(1, sums.freedom) * np.maximum(0, np.abs(np.log(sums.gain)) - _FREE_GAIN)
    level, best = np.unravel_index(costs.argmin(), costs.shape)
    match = found[best].match(name, float(outside[best] / sums.typical) ** 0.5)
    return match, sums.gram / noises[level], sums.along[:, best] / noises[level]


def _sums(bundle: Bundle, name: str, found: Sequence[Candidate]) -> _Sums | None:
    """Sum row by row, as a head's vectors can be large. None if every candidate is constant."""
    bits, scaled = bundle.code.bits, np.array([each.scaled for each in found])
    gram, along = np.zeros((bits, bits)), np.zeros((bits, len(found)))
    whole, power, typical, freedom = np.zeros(len(found)), np.zeros(len(found)), 0.0, 0
    for row, moves in bundle.code.moves(bundle.prompt, name):
        uncoded, vectors = _centred(bundle.prompt.tensors[name][row].ravel()), _centred(moves)
        values = _centred(np.stack([each.values[row].ravel() for each in found]))
        of_a_copy = float(np.square(uncoded).sum() + np.square(vectors).sum())
        values[scaled] = _unit(values[scaled]) * of_a_copy**0.5
        whole += np.square(values).sum(axis=1)
        direction = _unit(uncoded)
        for rows in (values, vectors):
            rows -= np.outer(rows @ direction, direction)
        gram += vectors @ vectors.T
        along += vectors @ values.T
        power += np.square(values).sum(axis=1)
        typical, freedom = typical + of_a_copy, freedom + uncoded.size - 2
    if not (whole.any() and typical):
        return None
    gain = typical / np.where(whole > 0, whole, 1)
    along, power = along * gain**0.5, power * gain
    return _Sums(gram, along, power, np.where(whole > 0, gain, np.inf), typical, freedom)


def _centred(rows: NDArray[np.floating]) -> Floats:
    centred: Floats = rows - rows.mean(axis=-1, keepdims=True, dtype=np.float64)
    return centred


def _unit(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
