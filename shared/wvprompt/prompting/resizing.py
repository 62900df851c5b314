"""Fits batches of images to a geometry. Bytes go through `images.fit`, in training and serving."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.geometry import Geometry
from wvprompt.images import PADDING, fit


def fit_bytes(
    images: NDArray[np.uint8] | Sequence[Image.Image], geometry: Geometry
) -> NDArray[np.uint8]:
    """Fit images to [n, side, side, 3]. An array that has this shape is returned as it is."""
    side = geometry.image_side
    if isinstance(images, np.ndarray):
        if images.shape[1:3] == (side, side):
            return images
        images = [Image.fromarray(image) for image in images]
    return np.stack([fit(image, side, **geometry.fitting) for image in images])


def fit_floats(images: Tensor, geometry: Geometry) -> Tensor:
    """`fit_bytes` for [n, 3, height, width], to within a byte's rounding, and with a gradient."""
    side, size = geometry.image_side, list(images.shape[-2:])
    wanted = [side, side]
    if geometry.fit == "crop":
        short = min(size)
        top, left = ((length - short) // 2 for length in size)
        images, size = images[..., top : top + short, left : left + short], [short, short]
    if geometry.fit == "pad":
        wanted = [max(1, side * length // max(size)) for length in size]
    if geometry.crop:
        wanted = [geometry.resized_side * length // min(size) for length in size]
    if size != wanted:
        mode = "bicubic" if geometry.bicubic else "bilinear"
        images = F.interpolate(images, wanted, mode=mode, antialias=True)
        images = images.clamp(0, 1) if geometry.bicubic else images
    if geometry.fit == "pad":
        rows, columns = (side - length for length in wanted)
        around = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
        return F.pad(images, around, value=PADDING / 255)
    top, left = (round((length - side) / 2) for length in wanted)
    return images[..., top : top + side, left : left + side]


def as_floats(images: NDArray[np.uint8] | Tensor, device: torch.device) -> Tensor:
    """Convert uint8 [n, height, width, 3] to floats in 0..1 as [n, 3, height, width]."""
    batch = (images if isinstance(images, Tensor) else torch.tensor(images)).to(device)
    return batch.permute(0, 3, 1, 2) / 255 if batch.dtype == torch.uint8 else batch


def as_bytes(images: Tensor) -> NDArray[np.uint8]:
    """Undoes `as_floats`."""
    rounded = (255 * images.clamp(0, 1)).round().byte()
    return rounded.permute(0, 2, 3, 1).contiguous().numpy(force=True)
