"""Finds the two low-rank matrices of the form `lora` in a file. It sees no licence.

Many pairs of matrices have the same product, so pairs are compared by their products in each layer.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from wvprompt.errors import TooLargeError
from wvprompt.evidence.scoring import Floats
from wvprompt.formats.container import Tensors
from wvprompt.tracing.candidates import Candidate, candidates, nearest_layers, possible_sizes
from wvprompt.tracing.containers import RawTensor
from wvprompt.tracing.values import FoundForm, at_scale_of

ALIKE = 0.3  # If a product has this cosine with the owner's, the search for other readings stops.
GUESSES = 12  # How many pairs are tried on the probes when none reaches `ALIKE`.
MOST_RANK = 4  # The highest rank that is tried, as a multiple of the owner's.
_MAX_CANDIDATES = 1000  # For each matrix and rank.
_NAMES = ("down", "up")

Weights = Sequence[Sequence[NDArray[np.floating]]]  # Each block's linear layers, as [out, in].


class Adapters:
    """`own` has the owner's matrices, and `weights` the backbone's layers that they adapt."""

    def __init__(self, own: Tensors, weights: Weights) -> None:
        self._own, self._weights = own, weights
        gives, reads = np.array([layer.shape for layer in weights[0]]).T
        self._cuts = {"down": np.cumsum(reads)[:-1], "up": np.cumsum(gives)[:-1]}
        self._power = self._dot(own, own)

    def readings(
        self, raws: Sequence[RawTensor], named: Sequence[FoundForm] = ()
    ) -> list[FoundForm]:
        """The likeliest ways to read the file: as an adapter of any rank, or as merged weights.

        `named` are the readings that follow from the tensors' names, such as PEFT's.
        """
        for tensors, matches in named:
            if self.cosine(tensors) >= ALIKE:
                misfit = {"misfit": round(self.misfit(tensors), 3)}
                measured = [match.model_copy(update=misfit) for match in matches]
                return self._with_rescaled(FoundForm(tensors, measured))
        own_rank, guesses = self._own["down"].shape[1], list[FoundForm]()
        sizes, ranks = possible_sizes(raws), range(1, MOST_RANK * own_rank + 1)
        for rank in sorted(ranks, key=lambda rank: abs(rank - own_rank)):
            if all(self._own[name].size // own_rank * rank in sizes for name in _NAMES):
                pairs = self._pairs(raws, rank)
                if self.cosine(pairs[0].tensors) >= ALIKE:
                    return self._with_rescaled(pairs[0])
                guesses = guesses or pairs
        return [*named, *self._merged(raws), *guesses]

    def cosine(self, form: Tensors) -> float:
        lengths = (self._dot(form, form) * self._power) ** 0.5
        return self._dot(form, self._own) / lengths if lengths else 0

    def misfit(self, form: Tensors) -> float:
        """The share of the norm of `form`'s products that no multiple of the owner's explains."""
        return float(max(0, 1 - max(0, self.cosine(form)) ** 2) ** 0.5)

    def _pairs(self, raws: Sequence[RawTensor], rank: int) -> list[FoundForm]:
        """Try every pair of candidates for `down` and `up`, and return the closest to the owner's.

        If no pair reaches `ALIKE`, return the best `GUESSES` pairs.
        """
        downs, ups = found = [self._candidates(name, raws, rank) for name in _NAMES]

        def dots(other: Tensors) -> Floats:
            """`_dot` of each pair with `other`, or with itself if `other` is empty."""
            down, up = (
                np.stack([self._grams(name, c.values, other.get(name, c.values)) for c in each])
                for name, each in zip(_NAMES, found, strict=True)
            )
            return np.asarray(down @ up.T)

        cosines = dots(self._own) / np.sqrt(np.maximum(dots({}) * self._power, 1e-300))

        def order(at: tuple[int, ...]) -> tuple[float, ...]:
            """Sort by cosine, then by names and formats, which alone decide for a blank form."""
            down, up = downs[at[0]], ups[at[1]]
            named = down.is_called("down") + up.is_called("up")
            is_mixed = (down.number_format, down.transposed) != (up.number_format, up.transposed)
            return -round(cosines[at], 2), -named, is_mixed, down.transposed

        readings, ranked = [], sorted(np.ndindex(cosines.shape), key=order)
        for row, column in ranked[: 1 if cosines.max() >= ALIKE else GUESSES]:
            pair = {"down": downs[row], "up": ups[column]}
            tensors = {name: each.values for name, each in pair.items()}
            misfit = self.misfit(tensors)
            readings.append(FoundForm(tensors, [each.match(n, misfit) for n, each in pair.items()]))
        return readings

    def _candidates(self, name: str, raws: Sequence[RawTensor], rank: int) -> list[Candidate]:
        """List candidates for one matrix. Floats are not rescaled: only a product has a scale."""
        own = self._own[name]
        if len(found := candidates(raws, (len(own), rank, own.shape[2]))) > _MAX_CANDIDATES:
            raise TooLargeError("This file has too many tensors of the prompt's size.")
        return [
            c._replace(values=at_scale_of(own, c)) if c.scaled and rank == own.shape[1] else c
            for c in found
        ]

    def _with_rescaled(self, reading: FoundForm) -> list[FoundForm]:
        """Add a reading at the owner's scale, as a LoRA file often omits its scaling factor."""
        gain = self._power / self._dot(reading.tensors, self._own)
        if 0.9 < gain < 1.1:
            return [reading]
        scaled = {name: gain**0.5 * values for name, values in reading.tensors.items()}
        return [reading, FoundForm(scaled, reading.matches)]

    def _merged(self, raws: Sequence[RawTensor]) -> Iterator[FoundForm]:
        """Factor the file's change to the backbone's weights into an adapter of twice the rank."""
        layers = {
            (block, site, -1): layer
            for block, linear in enumerate(self._weights)
            for site, layer in enumerate(linear)
        }
        for block, linear in enumerate(self._weights):  # Transformers splits up Q, K and V.
            layers |= {(block, 0, part): rows for part, rows in enumerate(np.split(linear[0], 3))}
        if not (found := nearest_layers(raws, layers)):
            return

        def change(key: tuple[int, int, int]) -> NDArray[np.floating]:
            return (found[key].values if key in found else layers[key]) - layers[key]

        rank, random = 2 * self._own["down"].shape[1], np.random.default_rng(0)
        form = {n: np.zeros((len(self._weights), rank, self._own[n].shape[2])) for n in _NAMES}
        downs, ups = (np.split(form[name], self._cuts[name], -1) for name in _NAMES)
        for block, site in {key[:2] for key in found}:
            parts = [-1] if (block, site, -1) in found else range(3)
            added = np.concatenate([change((block, site, part)) for part in parts])
            basis = np.linalg.qr(added @ (added.T @ random.normal(size=(len(added), rank)))).Q.T
            downs[site][block, : len(basis)], ups[site][block, : len(basis)] = basis @ added, basis
        first, misfit = next(iter(found.values())), self.misfit(form)
        yield FoundForm(form, [first.match(f"{len(found)} merged layers", misfit)])

    def _dot(self, first: Tensors, second: Tensors) -> float:
        """The dot product of what two adapters add to the weights, without computing either."""
        down, up = (self._grams(name, first[name], second[name]) for name in _NAMES)
        return float(down @ up)

    def _grams(
        self, name: str, first: NDArray[np.floating], second: NDArray[np.floating]
    ) -> Floats:
        """For each linear layer, the dot products of the rows of two matrices."""
        parts = (np.split(t.astype(np.float64), self._cuts[name], -1) for t in (first, second))
        return np.concatenate([(a @ b.mT).ravel() for a, b in zip(*parts, strict=True)])
