"""Scores the answers for the older marks: a spread code and a seal of triggers.

Nothing here sees the draw. So these functions decide how much an audit finds, but cannot make it
accuse wrongly, provided that their ranges cover every way in which the failed queries could have
been answered.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ANSWERS = 1, -1, 0  # Plus, minus and neither.
# Margins are in units of how far the code typically shifts one. These values suit exact, noisy and
# averaged copies.
_BLUR = 1.2  # An answer is expected to be tanh(margin / _BLUR).
_PRECISION = 0.3, 0.05  # An answer's precision: extra at the boundary, and the base.
_MOST_WEIGHT = 5
_RANDOMISED_BELOW = np.arange(9)  # A pirate may randomise answers below any of these margins.


def estimate_signs(
    responses: Floats, margins: Floats, classes: NDArray[np.int64], possible: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Estimate the signs by ridge regression of answers on responses. Sign j scores ±c[j].

    Each probe has a row: in `classes` its plus and minus, and in `possible` whether its answer
    could be plus, minus or neither. Neither counts as halfway between the two, since a pirate gives
    it where a copy is in doubt, or where two copies differ.

    Returns c and B. Whatever the unknown answers were, the estimate is c + B u, with u in [-1, 1].
    """
    probes = len(responses)
    move = np.linalg.norm(responses) / np.sqrt(probes) or 1.0
    responses, margins = responses / move, margins / move
    expected = np.tanh(margins / _BLUR)
    doubt = 1 - expected**2

    low = np.where(possible, _ANSWERS, np.inf).min(axis=1)
    high = np.where(possible, _ANSWERS, -np.inf).max(axis=1)
    is_open = high > low

    # A pirate may randomise the answers to low-margin probes. Only high-margin probes then carry
    # the code, so a surprise there gets more weight.
    reads = responses.T * np.minimum(1 + np.abs(margins), _MOST_WEIGHT)
    confounders = _confounders(margins, doubt, classes)
    reads -= reads @ confounders @ _ridge(confounders, confounders.T)
    # An unknown answer counts as the middle of its range, and `reach` is how far it could differ.
    middle = reads @ ((high + low) / 2 - expected)
    reach = reads[:, is_open] * (high - low)[is_open] / 2
    precise = responses * np.sqrt(_PRECISION[0] * doubt + _PRECISION[1])[:, None]
    solved = _ridge(precise, np.column_stack([middle, reach]))
    return solved[:, 0], solved[:, 1:]


def _confounders(margins: Floats, doubt: Floats, classes: NDArray[np.int64]) -> Floats:
    """What a pirate's answers may follow besides the code: the margin, or a bias for a class."""
    places = np.unique(classes, return_inverse=True)[1].reshape(classes.shape)
    favour = np.zeros((len(margins), places.max() + 1))
    np.put_along_axis(favour, places, np.column_stack([doubt, -doubt]), axis=1)
    column = margins[:, None]
    steps = (np.tanh(column - _RANDOMISED_BELOW) + np.tanh(column + _RANDOMISED_BELOW)) / 2
    return np.column_stack([steps, favour / 2])


def _ridge(design: Floats, moments: Floats) -> Floats:
    gram = design.T @ design + np.eye(design.shape[1])
    return np.linalg.solve(gram, moments).astype(np.float64)


def score_targets(possible: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Score a seal's answers by rarity: -log of the share of triggers with that answer on an image.

    `possible` is [carrier images, triggers, classes + 1], with a last column for no class. Returns
    the least and the most that each trigger can score for each class. A score is the square root of
    the sum over carriers, since one trigger's answers on different carriers are far from
    independent.
    """
    could, sure = possible[..., :-1], _sure(possible)[..., :-1]
    triggers = possible.shape[1]
    most = could.sum(axis=1, keepdims=True)
    fewest = sure.sum(axis=1, keepdims=True) + ~sure  # An unknown answer counts itself.
    low = sure * np.log(triggers / np.maximum(most, 1))
    high = could * np.log(triggers / fewest)
    return np.sqrt(low.sum(axis=0)), np.sqrt(high.sum(axis=0))


def count_targets(possible: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Score a seal's answers by count, which unlike rarity does not depend on failed queries.

    Returns each trigger's count of known answers for each class, and its number of unknown answers.
    """
    sure = _sure(possible)
    return sure[..., :-1].sum(axis=0, dtype=float), (~sure.any(axis=2)).sum(axis=0, dtype=float)


def _sure(possible: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.where(possible.sum(axis=2, keepdims=True) == 1, possible, False)
