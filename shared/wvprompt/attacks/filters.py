"""What a pirate's API may do to each image, in the hope of spoiling triggers and probes."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from wvprompt.attacks.theft import Attack, Pirate
from wvprompt.marks.distortions import through_jpeg


def jpeg(image: Image.Image, quality: int = 75) -> Image.Image:
    return Image.fromarray(through_jpeg(np.asarray(image), quality))


def blur(image: Image.Image) -> Image.Image:
    """A Gaussian of one pixel in 224."""
    return image.filter(ImageFilter.GaussianBlur(image.width / 224))


def crop(image: Image.Image) -> Image.Image:
    """Resize(256), then CenterCrop(224), of a square image."""
    return image.resize((256, 256), Image.Resampling.BILINEAR).crop((16, 16, 240, 240))


def _in_front(what: str, change: Callable[[Image.Image], Image.Image]) -> Attack:
    return Attack(f"{what} in front", lambda theft: Pirate(theft.file, change))


ATTACKS = {
    "jpeg-75": _in_front("JPEG at quality 75", jpeg),
    "jpeg-50": _in_front("JPEG at quality 50", partial(jpeg, quality=50)),
    "blur": _in_front("A blur", blur),
    "mirror": _in_front("A mirror", ImageOps.mirror),
    "crop": _in_front("A centre crop", crop),
}
