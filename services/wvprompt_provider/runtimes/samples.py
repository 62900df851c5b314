"""Inputs to calibrate and check a runtime with, so that it needs no images from its operator."""

from itertools import cycle, islice

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor

from wvprompt.images import fit
from wvprompt.prompting.resizing import as_floats
from wvprompt_provider.runtimes.base import Batch, BatchKind

COUNT = 32
_NOISE, _DEEP_NOISE = 0.6, 0.02


def samples(kind: BatchKind, seed: int, count: int = COUNT) -> Batch:
    """Crops of scikit-learn's two photographs, at many zooms and tints, with random prompts."""
    backbone, canvas = kind.backbone, kind.canvas
    random, parts = np.random.default_rng(seed), []
    for photo in islice(cycle(load_sample_images().images), count):
        size = int(np.exp(random.uniform(np.log(8), np.log(len(photo)))))
        top, left = (random.integers(length - size + 1) for length in photo.shape[:2])
        part = photo[top : top + size, left : left + size, random.integers(3, size=3)]
        parts.append(fit(Image.fromarray(part), canvas))
    images = backbone.normalised(as_floats(np.stack(parts), backbone.device))
    if kind.deep:

        def tensor(shape: tuple[int, ...]) -> Tensor:
            return images.new_tensor(_DEEP_NOISE * random.standard_normal(shape, np.float32))

        return Batch(
            kind, images, [{name: tensor(shape) for name, shape in kind.deep} for _ in images]
        )
    noise = random.normal(0, random.uniform(0, _NOISE, (count, 1, 1, 1)), images.shape)
    frame = canvas // 7
    noise[..., frame:-frame, frame:-frame] = 0
    return Batch(kind, images + images.new_tensor(noise), [{}] * count)
