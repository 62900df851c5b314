"""Undoes changes to a head that leave its answers as they were. It sees no licence."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from wvprompt.tracing.candidates import Candidate, candidates
from wvprompt.tracing.containers import RawTensor

MOST_CLASSES_APART = 3  # How many classes a pirate may have dropped or added.
_ALIKE = 0.5  # The cosine above which a file's row is matched to one of the owner's classes.


def realigned(uncoded: NDArray[np.float32], raws: Sequence[RawTensor]) -> Iterator[Candidate]:
    """Yield each float head with its rows in the owner's order, less any offset that they share.

    A class that the file lacks gets the unmarked row, which favours no sign.
    """
    classes, width = uncoded.shape
    ours = _directions(uncoded)
    for count in range(max(2, classes - MOST_CLASSES_APART), classes + MOST_CLASSES_APART + 1):
        for each in (c for c in candidates(raws, (count, width)) if not c.scaled):
            cosines = ours @ _directions(each.values).T
            if len(kept := np.flatnonzero(cosines.max(1) > _ALIKE)) < max(2, classes / 2):
                continue
            rows, wanted = each.values[cosines.argmax(1)[kept]], uncoded[kept]
            rows, centred = rows - rows.mean(0), wanted - wanted.mean(0)
            if (along := np.vdot(rows, centred)) > 0:
                values = uncoded.copy()
                values[kept] += rows * (np.vdot(centred, centred) / along) - centred
                yield each._replace(values=values)


def _directions(rows: NDArray[np.floating]) -> NDArray[np.float64]:
    centred = rows - rows.mean(0, np.float64)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300))
