"""Finds the probes of a trained mark: crops and blends of training images that have a low margin.

The other candidates become anchors: images whose answers a copy is trained to keep.
"""

import io
import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wvprompt.claims.trained import TrainedProbes
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.marking import joined, split
from wvprompt.formats.recipe import Augmentation
from wvprompt.images import decode, encode_png
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_bytes, as_floats, fit_bytes
from wvprompt.training.augmenting import random_maps, resized, turned, warped
from wvprompt.training.feed import Feed, Rows
from wvprompt.training.optimising import Resumable

CANDIDATES = 5  # How many candidate images are made for each probe.
_AT_ONCE = 96
# A prompt is sure of nearly every whole training image, so candidates are crops and mixes. A crop
# of a small image has to be enlarged, and a pirate can test for that blur. A mix is as sharp as its
# sources, and is harder to tell from a real image, so most candidates are mixes.
CROP_EVERY = 3
LEAST_SHOWN = 0.45  # The smallest share of an image's side that a crop keeps.
# In a mix, the second image's share follows a logistic ramp across the first. These are the ramp's
# greatest slope, and its lowest logit at the centre, where the mix is nearly the first image alone.
STEEPEST, LEAST_MIXED = 5, -3
_LARGEST_PNG = 64  # Larger anchors are kept as JPEG, or a bundle would take hundreds of MB.


class Found(NamedTuple):
    probes: TrainedProbes
    # The other candidates' files, and the backbone's outputs for them.
    anchors: list[bytes]
    outputs: NDArray[np.float16]


class Search(Resumable):
    """Looks for `count` probes. A step is one candidate, and `advance` takes several."""

    def __init__(self, prompt: Prompt, images: Split, count: int, kind: Augmentation) -> None:
        self._prompt, self._count, self._kind = prompt, count, kind
        self.steps = CANDIDATES * count
        self._sources = images.take(slice(self.steps))
        self._side = Feed(images.take(slice(1)), prompt).sent_side
        self._files: list[bytes] = []
        self._outputs = np.empty((0, prompt.backbone.outputs(prompt.pooled)), np.float16)
        self._random = np.random.default_rng()  # Probes are secret, so it takes no seed.

    def state(self) -> Tensors:
        return {**prefixed("candidates", joined(self._files)), "outputs": self._outputs}

    def restore(self, state: Tensors) -> None:
        self._files, self._outputs = split(under("candidates", state)), state["outputs"]
        self.step = len(self._files)

    @torch.no_grad()
    def advance(self, progress: Progress = silent) -> None:
        places, prompt = np.arange(self.step, min(self.step + _AT_ONCE, self.steps)), self._prompt
        files = [_encoded(image) for image in self._candidates(places)]

        def read(rows: slice) -> Tensor:
            return prompt.logits(as_served(files[rows], prompt))

        outputs = torch.cat([each for _, each in prompt.over_batches(len(files), read)])
        self._outputs = np.concatenate([self._outputs, outputs.half().numpy(force=True)])
        self._files += files
        self.step = len(self._files)
        progress(Update("choosing probes", self.step, self.steps))

    @torch.no_grad()
    def result(self, usable: Rows, seal_bits: int = 0, clean: int = 1) -> Found:
        """Pick the probes, each between two `usable` classes. See `TrainedProbes` for the rest."""
        outputs = torch.tensor(self._outputs, device=self._prompt.backbone.device).float()
        chances = self._prompt.scores(outputs).softmax(1).numpy(force=True)
        pairs = usable[np.argsort(-chances[:, usable])[:, :2]]
        places = np.arange(self.steps)
        chosen = self._most_doubtful(chances[places, pairs[:, 1]])
        probes = TrainedProbes(
            pngs=[encode_png(np.asarray(decode(self._files[place]))) for place in chosen],
            plus=pairs[chosen, 0].tolist(),
            minus=pairs[chosen, 1].tolist(),
            seal_bits=seal_bits,
            clean=clean,
        )
        rest = np.setdiff1d(places, chosen)
        return Found(probes, [self._files[place] for place in rest], self._outputs[rest])

    def _most_doubtful(self, doubt: NDArray[np.float32]) -> Rows:
        """Pick the most doubtful candidates, shuffled so that each probe group has all kinds."""
        # Candidates from one image are hard to train to different answers, so each image gives few.
        room = np.full(len(self._sources), math.ceil(1.5 * self._count / len(self._sources)))
        wanted = {True: self._count // CROP_EVERY}
        wanted[False] = self._count - wanted[True]
        chosen, passed = [], []
        for place in np.argsort(-doubt).tolist():
            source, kind = place % len(room), bool(self._is_crop(np.array(place)))
            if room[source] and wanted[kind]:
                chosen.append(place)
                room[source] -= 1
                wanted[kind] -= 1
            else:
                passed.append(place)
        return self._random.permutation([*chosen, *passed][: self._count])

    def _is_crop(self, places: Rows) -> NDArray[np.bool_]:
        """Which candidates are crops. The pattern shifts each lap, so images give both kinds."""
        laps, sources = np.divmod(places, len(self._sources))
        return np.array((laps + sources) % CROP_EVERY == 0)

    def _candidates(self, places: Rows) -> NDArray[np.uint8]:
        # A large photo is read at twice the size, so that its crops need no enlarging.
        sources = self._sources.take(places % len(self._sources))
        geometry = self._prompt.geometry
        pixels = sources.decoded(2 * self._side, how="crop" if geometry.crop else geometry.fit)
        images = as_floats(pixels[:], self._prompt.backbone.device)
        maps = random_maps(len(places), self._kind, self._random, LEAST_SHOWN)
        cropped = resized(warped(images, pixels.side, maps), self._side)
        whole = resized(turned(images, self._kind, self._random), self._side)
        others = whole[self._random.permutation(len(whole)).tolist()]
        is_crop = self._is_crop(places)[:, None, None, None]
        return np.where(is_crop, as_bytes(cropped), as_bytes(mixed(whole, others, self._random)))


def mixed(first: Tensor, second: Tensor, random: np.random.Generator) -> Tensor:
    """Fade each image of `first` into one of `second`, keeping the first's colour and contrast."""
    drawn = random.uniform([0, 0, LEAST_MIXED], [2 * np.pi, STEEPEST, 0], (len(first), 3))
    angle, slope, centre = first.new_tensor(drawn.T)[..., None, None, None]
    across = torch.linspace(-1, 1, first.shape[-1], device=first.device)
    share = (centre + slope * (across[:, None] * angle.cos() + across * angle.sin())).sigmoid()
    colour = first.mean((2, 3), keepdim=True)
    ours, theirs = first - colour, second - second.mean((2, 3), keepdim=True)
    contrasts = [each.std((1, 2, 3), keepdim=True) + 1e-3 for each in (ours, theirs)]
    blend = (1 - share) * ours + share * theirs * contrasts[0] / contrasts[1]
    # Two unrelated images partly cancel, which would leave the middle of the ramp flat.
    return torch.addcdiv(colour, blend, torch.hypot(1 - share, share))


def as_served(files: list[bytes], prompt: Prompt) -> NDArray[np.uint8]:
    """Decode image files, and fit them to the prompt as an API would."""
    return fit_bytes([decode(file) for file in files], prompt.geometry)


def _encoded(image: NDArray[np.uint8]) -> bytes:
    if len(image) <= _LARGEST_PNG:
        return encode_png(image)
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()
