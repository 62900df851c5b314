"""What a pirate's API may do to each image, in the hope of spoiling triggers and probes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image, ImageFilter
from PIL.Image import Resampling, Transpose

from wvprompt.attacks.pirate import Filter, Pirate
from wvprompt.attacks.theft import Attack, Cost, Theft
from wvprompt.marks.distortions import through_jpeg

FLIPS = {
    "mirror": ("A mirror", Transpose.FLIP_LEFT_RIGHT),
    "upside-down": ("A flip from top to bottom", Transpose.FLIP_TOP_BOTTOM),
    "turn-90": ("A quarter turn to the left", Transpose.ROTATE_90),
    "turn-180": ("A half turn", Transpose.ROTATE_180),
    "turn-270": ("A quarter turn to the right", Transpose.ROTATE_270),
    "transpose": ("A flip about the main diagonal", Transpose.TRANSPOSE),
    "transverse": ("A flip about the other diagonal", Transpose.TRANSVERSE),
}


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    return Image.fromarray(through_jpeg(np.asarray(image), quality))


def blur(image: Image.Image) -> Image.Image:
    """A Gaussian blur whose radius is 1/224 of the image's width."""
    return image.filter(ImageFilter.GaussianBlur(image.width / 224))


def crop(image: Image.Image) -> Image.Image:
    """Resize(256), then CenterCrop(224), of a square image."""
    return image.resize((256, 256), Resampling.BILINEAR).crop((16, 16, 240, 240))


def trim(image: Image.Image, share: float, centred: bool) -> Image.Image:
    """Keeps `share` of each side, in the middle or from the top left corner."""
    width, height = _scaled(image, share)
    left, top = ((image.width - width) // 2, (image.height - height) // 2) if centred else (0, 0)
    return image.crop((left, top, left + width, top + height))


def tilt(image: Image.Image, degrees: float) -> Image.Image:
    """Rotate an image. Corners are filled by reflection, which costs less DAcc than black would."""
    rim = max(image.size) // 4 + 1
    padded = np.pad(np.asarray(image), ((rim, rim), (rim, rim), (0, 0)), "symmetric")
    turned = Image.fromarray(padded).rotate(degrees, Resampling.BICUBIC)
    return turned.crop((rim, rim, rim + image.width, rim + image.height))


def rescale(
    image: Image.Image, share: float, resampler: Resampling = Resampling.BICUBIC
) -> Image.Image:
    return image.resize(_scaled(image, share), resampler)


def _scaled(image: Image.Image, share: float) -> tuple[int, int]:
    return max(1, round(share * image.width)), max(1, round(share * image.height))


def _behind(theft: Theft, change: Filter) -> Pirate:
    earlier = theft.pirate.front
    return replace(theft.pirate, front=lambda image: change(earlier(image) if earlier else image))


def _in_front(what: str, change: Callable[..., Image.Image], cost: Cost = Cost.AUDIT) -> Attack:
    return Attack(f"{what} in front", lambda theft: _behind(theft, change), cost)


def _trimming(percent: int, centred: bool) -> Attack:
    what = f"A {'centre' if centred else 'corner'} crop to {percent}%"
    return _in_front(what, partial(trim, share=percent / 100, centred=centred))


def _resampling(resampler: Resampling) -> Attack:
    def mount(theft: Theft) -> Pirate:
        side = theft.file.header.geometry.image_side
        return _behind(theft, lambda image: rescale(image, side / min(image.size), resampler))

    return Attack(f"Images are resized by {resampler.name.title()}, not bilinearly", mount)


ATTACKS = {
    "jpeg-75": _in_front("A JPEG of quality 75", partial(jpeg, quality=75)),
    "jpeg-50": _in_front("A JPEG of quality 50", partial(jpeg, quality=50)).on_request(),
    "blur": _in_front("A blur", blur).on_request(),
    **{
        name: _in_front(what, partial(Image.Image.transpose, method=method), Cost.VIEW)
        for name, (what, method) in FLIPS.items()
    },
    "crop": _in_front("A centre crop", crop).on_request(),
    "crop-95": _trimming(95, centred=True),
    "crop-90": _trimming(90, centred=True).on_request(),
    "crop-85": _trimming(85, centred=True),
    "crop-95-corner": _trimming(95, centred=False),
    "crop-90-corner": _trimming(90, centred=False).on_request(),
    "crop-85-corner": _trimming(85, centred=False),
    "turn-8": _in_front("A turn of 8 degrees", partial(tilt, degrees=8)),
    "rescale-80": _in_front("Rescaling to 80%", partial(rescale, share=0.8)),
    "rescale-150": _in_front("Rescaling to 150%", partial(rescale, share=1.5)).on_request(),
    "resample-lanczos": _resampling(Resampling.LANCZOS),
    "resample-nearest": _resampling(Resampling.NEAREST).on_request(),
}
