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
# So many matching probes name a licensee at p <= 1e-12 with a few to spare, after every correction.
_TRAINED_BLOCK = 85

Mark = Literal["probe", "seal"]  # The kinds of query that read the code and the seal.


@dataclass(frozen=True)
class ProbeSet:
    items: tuple[int, ...]
    parts: int  # Its share of the allowed error is 1 / `parts` of its view's.

    def cells(self, view: View) -> int:
        """Its p-value's multiplier. The plain view gets half the error, as most copies use it."""
        return self.parts * (2 if view == PLAIN else 2 * (len(ORDINARY_VIEWS) - 1))


def sets_of(claim: Claim, start: int = 0) -> dict[Mark, list[ProbeSet]]:
    """Each mark's sets, from the smallest. `start` is the block of probes that comes first."""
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
    """Block number `start`, then twice as many blocks from there, and so on up to all of them.

    The blocks form a ring and are all alike, so an audit is as strong wherever it starts.
    """
    count = len(blocks)
    ring = [blocks[(start + step) % count] for step in range(count)]
    widths = [2**level for level in range((count - 1).bit_length())]
    sizes = len(widths) + 1
    partial = [ProbeSet(_joined(ring[:width]), sizes * count) for width in widths]
    return [*partial, ProbeSet(_joined(blocks), sizes)]


def _trained_blocks(trained: TrainedProbes, size: int) -> list[NDArray[np.intp]]:
    """The code and the seal are cut into as many blocks, so that one number starts both."""
    count = (trained.code_bits or trained.seal_bits) // _TRAINED_BLOCK
    return np.array_split(np.arange(size), max(1, min(count, size)))


def seal_sets(seal: Seal) -> list[ProbeSet]:
    """Every trigger on the first few carriers, then on twice as many, and so on."""
    triggers, carriers = len(seal.triggers), len(seal.carriers)
    sizes = [min(carriers, _FIRST_STAMPS // triggers)]
    while sizes[-1] < carriers:
        sizes.append(min(carriers, 2 * sizes[-1]))
    return [ProbeSet(tuple(range(size * triggers)), len(sizes)) for size in sizes]


def spread_sets(spread: Spread, start: int = 0) -> list[ProbeSet]:
    """Block number `start`, then the pair of blocks that holds it, and so on up to all of them.

    Every block, pair and so on has its own share. Earlier audits decide `start`, and an owner who
    knows the signs can steer those, so the p-value must allow for every start.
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
    """The first of the blocks whose probes earlier audits sent least."""
    times = [np.mean([sent.get(item, 0) for item in block.tolist()]) for block in _blocks(claim)]
    return int(np.argmin(times)) if times else 0


def _blocks(claim: Claim) -> list[NDArray[np.intp]]:
    if trained := claim.trained:
        return _trained_blocks(trained, trained.code_bits or trained.seal_bits)
    return _spread_blocks(claim.spread) if claim.spread else []


def by_margin(spread: Spread) -> NDArray[np.intp]:
    """The probes from the lowest relative margin, whose answer the code is likeliest to decide."""
    moves = np.linalg.norm(spread.responses, axis=1)
    return np.argsort(np.arctan2(np.abs(spread.margins), moves), kind="stable")


def _spread_blocks(spread: Spread) -> list[NDArray[np.intp]]:
    halvings = max(0, math.ceil(math.log2(len(spread.pngs) / _FIRST_PROBES)))
    return np.array_split(by_margin(spread), 2**halvings)
