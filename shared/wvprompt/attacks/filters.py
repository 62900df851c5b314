"""What a pirate's API may do to each image, in the hope of spoiling triggers and probes."""

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from wvprompt.marks.distortions import through_jpeg


def jpeg(image: Image.Image, quality: int = 75) -> Image.Image:
    return Image.fromarray(through_jpeg(np.asarray(image), quality))


def blur(image: Image.Image) -> Image.Image:
    """A Gaussian of one pixel in 224."""
    return image.filter(ImageFilter.GaussianBlur(image.width / 224))


def mirror(image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image)


def crop(image: Image.Image) -> Image.Image:
    """Resize(256), then CenterCrop(224), of a square image."""
    return image.resize((256, 256), Image.Resampling.BILINEAR).crop((16, 16, 240, 240))
