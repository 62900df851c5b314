"""Simulates fine-tuning, pruning, JPEG and blur while optimised probes are learned."""

import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from wvprompt.prompting.resizing import as_bytes, as_floats

PRUNING = (0.4, 0.8)
JPEG_QUALITY = (65, 85)


def through_jpeg(image: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def distort_images(images: Tensor) -> Tensor:
    """Round the images to 8 bits, then compress some as JPEG and blur some."""
    rough = as_bytes(images)
    qualities = torch.randint(*JPEG_QUALITY, (len(rough),)).tolist()
    for row in torch.nonzero(torch.rand(len(rough)) < 0.35).flatten().tolist():
        rough[row] = through_jpeg(rough[row], qualities[row])
    images = as_floats(rough, images.device)
    blur = per_row(images) * (per_row(images) < 0.15)
    return images.lerp(F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), blur)


def drift(like: Tensor, scale: float) -> Tensor:
    """Gaussian noise that simulates fine-tuning. Each row gets its own size, up to `scale`."""
    return scale * per_row(like).sqrt() * torch.randn_like(like)


def pruning_thresholds(values: Tensor, rows: int) -> Tensor:
    """Draw for each row the magnitude below which values are pruned. Most rows get zero."""
    ranked = values.flatten()[:: max(1, values.numel() // 4096)].abs().sort().values
    shares = torch.empty(rows, device=values.device).uniform_(*PRUNING)
    pruned = torch.rand(rows, device=values.device) < 0.35
    return (ranked[(shares * len(ranked)).long()] * pruned)[:, None]


def per_row(like: Tensor) -> Tensor:
    """One uniform random number for each row of `like`, shaped to broadcast against it."""
    return torch.rand(len(like), *[1] * (like.ndim - 1), device=like.device)
