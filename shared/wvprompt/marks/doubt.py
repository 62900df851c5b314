"""Finds a spread code's probes: crops, turns and flips of real images that leave it in doubt.

The first half of the candidates are random, and each founds a family. The rest nudge the crops of
families that are near a boundary, and follow the secant until one lies on it. Only such a probe can
read the faint move that is left in a mean of many copies.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wvprompt.formats.container import Tensors
from wvprompt.formats.recipe import Augmentation
from wvprompt.marks import sizes
from wvprompt.prompting import batching
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_bytes, fit_bytes
from wvprompt.training.augmenting import Maps, random_maps, warped
from wvprompt.training.feed import Feed, Rows

CANDIDATES = 1.5  # For each probe that is kept.
ROUNDS, FOUNDING_ROUNDS = 24, 12
LEAST_SHOWN = 0.35  # Of an image's side. A prompt is sure of nearly every whole training image.
# Quantiles of the founders' gaps: one that counts as none, and one that NUDGE usually closes.
SETTLED, REACH = 0.015, 0.25
NUDGE = np.array([0.03, 0.03, 0.06])  # The deviation of each column of a map.
FARTHEST = 2  # Times the step between its two crops, that a secant is followed.


class Search:
    """All that it has found is in `self.found`, so that it can stop and resume."""

    def __init__(
        self, prompt: Prompt, feed: Feed, probes: int, kind: Augmentation, found: Tensors
    ) -> None:
        """`found` starts with `usable`, the classes that an audit can recognise."""
        self._prompt, self._feed, self._kind, self.found = prompt, feed, kind, dict(found)
        self._probes = min(probes, sizes.most_probes(feed.sent_side))
        self._each_round = -(-round(CANDIDATES * self._probes) // ROUNDS)
        self._founders, self.total = FOUNDING_ROUNDS * self._each_round, ROUNDS * self._each_round
        self._random = np.random.default_rng()  # Probes are secret, so it takes no seed.

    @property
    def tried(self) -> int:
        return len(self.found.get("families", ()))

    @property
    def done(self) -> bool:
        return self.tried >= self.total

    @torch.no_grad()
    def advance(self) -> None:
        families, maps = self._founded() if self.tried < self._founders else self._nudged()
        prompt, images = self._prompt, self._images(families, maps)

        def read(rows: slice) -> Tensor:
            # As an API takes them, and in its arithmetic: the margins go in the claim.
            given = [Image.fromarray(image) for image in images[rows]]
            return prompt.outputs(fit_bytes(given, prompt.geometry))

        outputs = torch.cat([each for _, each in batching.over(prompt, len(images), read)])
        new = {"families": families, "maps": maps, "outputs": outputs.numpy(force=True)}
        for name, rows in new.items():
            self.found[name] = np.concatenate([self.found.get(name, rows[:0]), rows])

    def result(self) -> tuple[NDArray[np.uint8], Tensor, Tensor]:
        """The probes, the backbone's outputs for them, and their two classes."""
        _, pairs, gaps = self._judged()
        kept = gaps.argsort()[: self._probes]
        rounds = (np.split(self.found[name], ROUNDS) for name in ("families", "maps"))
        images = np.concatenate(list(map(self._images, *rounds)))
        return images[kept.numpy(force=True)], self._outputs()[kept], pairs[kept]

    def _founded(self) -> tuple[Rows, Maps]:
        maps = random_maps(self._each_round, self._kind, self._random, LEAST_SHOWN)
        return np.arange(self.tried, self.tried + self._each_round), maps

    def _nudged(self) -> tuple[Rows, Maps]:
        scores, pairs, gaps = (each.numpy(force=True) for each in self._judged())
        families = self.found["families"]
        settled, reach = np.quantile(gaps[: self._founders], [SETTLED, REACH]) + 1e-12
        by_gap = gaps.argsort()
        best = by_gap[np.unique(families[by_gap], return_index=True)[1]]
        # A family that has had many tries makes way, so that no few of them carry the code.
        effort = (gaps[best] + reach / 2) * np.sqrt(np.bincount(families))
        parents = best[np.lexsort([effort, gaps[best] < settled])[: self._each_round]]
        size = np.clip(gaps[parents] / reach, 0.5, 2)[:, None, None] * NUDGE
        maps = self.found["maps"]
        nudges = size * self._random.standard_normal((len(parents), 2, 3))
        for nudge, parent in zip(nudges, parents, strict=True):
            kin = np.flatnonzero(families == families[parent])
            margins = scores[kin, pairs[parent, 0]] - scores[kin, pairs[parent, 1]]
            aimed = _secant(maps[kin] - maps[parent], margins, kin.tolist().index(parent))
            nudge[:] = nudge if aimed is None else aimed
        return families[parents], maps[parents] + nudges

    def _images(self, families: Rows, maps: Maps) -> NDArray[np.uint8]:
        feed = self._feed
        return as_bytes(warped(feed.sent_images(families % len(feed)), feed.sent_side, maps))

    def _outputs(self) -> Tensor:
        return torch.tensor(self.found["outputs"], device=self._feed.device)

    @torch.no_grad()
    def _judged(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each candidate's scores, best two usable classes, and the second's gap to the lead."""
        scores = self._prompt.scores(self._outputs())
        usable = self._feed.send(self.found["usable"].copy())
        top = scores[:, usable].topk(2)
        return scores, usable[top.indices], scores.amax(1) - top.values[:, 1]


def _secant(steps: Maps, margins: NDArray[np.float32], best: int) -> Maps | None:
    """The step from a family's best crop to the boundary, if another crop shows the way.

    `steps` lead to each of its crops. The nearest beyond the boundary is taken, or else the latest.
    """
    if (beyond := np.flatnonzero(margins < 0)).size:
        other = beyond[np.linalg.norm(steps[beyond] / NUDGE, axis=(1, 2)).argmin()]
    else:
        other = -2 if 0 < best == len(steps) - 1 else -1
    fall = margins[best] - margins[other]
    return steps[other] * margins[best] / fall if margins[best] < FARTHEST * abs(fall) else None
