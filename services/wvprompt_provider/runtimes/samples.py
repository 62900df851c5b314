"""Inputs to calibrate and check a runtime with, so that it needs no images from its operator."""

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.images import fit
from wvprompt.prompting.resizing import as_floats

COUNT = 32
_NOISE = 0.6


def sample_inputs(backbone: Backbone, canvas: int, seed: int) -> Tensor:
    """Parts of scikit-learn's two photographs, at many zooms and tints, in frames of noise."""
    random, parts = np.random.default_rng(seed), []
    for photo in load_sample_images().images * (COUNT // 2):
        size = int(np.exp(random.uniform(np.log(8), np.log(len(photo)))))
        top, left = (random.integers(length - size + 1) for length in photo.shape[:2])
        part = photo[top : top + size, left : left + size, random.integers(3, size=3)]
        parts.append(fit(Image.fromarray(part), canvas))
    images = backbone.normalised(as_floats(np.stack(parts), backbone.device))
    noise = random.normal(0, random.uniform(0, _NOISE, (COUNT, 1, 1, 1)), images.shape)
    frame = canvas // 7
    noise[..., frame:-frame, frame:-frame] = 0
    return images + torch.tensor(noise, dtype=images.dtype, device=images.device)
