"""The sets of probes that an audit may test together. They never depend on the draw.

A cell is one test: one mark, in one view, on one set. Each cell gets a fixed share of the allowed
chance of a false accusation, and the shares add up to 1 (a union bound). So an audit may test any
cells, in any order, and stop when it likes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wvprompt.claims.claim import Claim
from wvprompt.claims.seal import Seal
from wvprompt.claims.spread import Spread
from wvprompt.claims.trained import TrainedProbes
from wvprompt.claims.views import ORDINARY_VIEWS, PLAIN, View

_FIRST_PROBES, _FIRST_STAMPS = 256, 128
# Probes per block: a few more than it takes to name a licensee at p <= 1e-12, after all factors.
_TRAINED_BLOCK = 85

Mark = Literal["probe", "seal"]  # The kinds of query that read the code and the seal.


@dataclass(frozen=True)
class ProbeSet:
    items: tuple[int, ...]
    parts: int  # The set gets 1 / `parts` of its view's share of the allowed error.

    def cells(self, view: View) -> int:
        """The p-value's factor. The plain view gets half the error, since it finds most copies."""
        return self.parts * (2 if view == PLAIN else 2 * (len(ORDINARY_VIEWS) - 1))


def sets_of(claim: Claim, start: int = 0) -> dict[Mark, list[ProbeSet]]:
    """Each mark's probe sets, smallest first. `start` is the index of the first block to send."""
    if trained := claim.trained:
        sizes: dict[Mark, int] = {"probe": trained.code_bits, "seal": trained.seal_bits}
        return {
            mark: _trained_sets(_trained_blocks(trained, size), start)
            for mark, size in sizes.items()
            if size
        }
    found: dict[Mark, list[ProbeSet]] = {"seal": seal_sets(claim.seal)} if claim.seal else {}
    if claim.spread:
        found["probe"] = spread_sets(claim.spread, start)
    return found


def _trained_sets(blocks: list[NDArray[np.intp]], start: int) -> list[ProbeSet]:
    """Nested sets of 1, 2, 4... blocks, each beginning at block `start`, and then of all blocks.

    The blocks wrap around and are interchangeable, so an audit is as strong wherever it starts.
    """
    count = len(blocks)
    ring = [blocks[(start + step) % count] for step in range(count)]
    widths = [2**level for level in range((count - 1).bit_length())]
    sizes = len(widths) + 1
    partial = [ProbeSet(_joined(ring[:width]), sizes * count) for width in widths]
    return [*partial, ProbeSet(_joined(blocks), sizes)]


def _trained_blocks(trained: TrainedProbes, size: int) -> list[NDArray[np.intp]]:
    """Split a mark into blocks. Both marks get the same number, so one `start` serves both."""
    count = (trained.code_bits or trained.seal_bits) // _TRAINED_BLOCK
    return np.array_split(np.arange(size), max(1, min(count, size)))


def seal_sets(seal: Seal) -> list[ProbeSet]:
    """Nested sets for a seal of triggers: all triggers, on a number of carriers that doubles."""
    triggers, carriers = len(seal.triggers), len(seal.carriers)
    sizes = [min(carriers, _FIRST_STAMPS // triggers)]
    while sizes[-1] < carriers:
        sizes.append(min(carriers, 2 * sizes[-1]))
    return [ProbeSet(tuple(range(size * triggers)), len(sizes)) for size in sizes]


def spread_sets(spread: Spread, start: int = 0) -> list[ProbeSet]:
    """Nested sets for a spread code: block `start`, the pair that holds it, and so on up to all.

    Every block, pair and larger group has its own share of the error. Earlier audits decide
    `start`, and an owner who knows the signs can steer them, so the p-value allows for every start.
    """
    blocks = _spread_blocks(spread)
    widths = [2**level for level in range(len(blocks).bit_length())]
    parts = len(widths) * len(blocks)
    return [
        ProbeSet(_joined(blocks[start - start % width :][:width]), parts // width)
        for width in widths
    ]


def _joined(blocks: list[NDArray[np.intp]]) -> tuple[int, ...]:
    return tuple(np.concatenate(blocks).tolist())


def count_blocks(claim: Claim) -> int:
    return max(1, len(_blocks(claim)))


def least_sent(claim: Claim, sent: Mapping[int, int]) -> int:
    """The index of the block whose probes earlier audits sent least. The first wins a tie."""
    times = [np.mean([sent.get(item, 0) for item in block.tolist()]) for block in _blocks(claim)]
    return int(np.argmin(times)) if times else 0


def _blocks(claim: Claim) -> list[NDArray[np.intp]]:
    if trained := claim.trained:
        return _trained_blocks(trained, trained.code_bits or trained.seal_bits)
    return _spread_blocks(claim.spread) if claim.spread else []


def by_margin(spread: Spread) -> NDArray[np.intp]:
    """Probe indices by rising relative margin. The code is likeliest to decide the early ones."""
    moves = np.linalg.norm(spread.responses, axis=1)
    return np.argsort(np.arctan2(np.abs(spread.margins), moves), kind="stable")


def _spread_blocks(spread: Spread) -> list[NDArray[np.intp]]:
    halvings = max(0, math.ceil(math.log2(len(spread.pngs) / _FIRST_PROBES)))
    return np.array_split(by_margin(spread), 2**halvings)
