"""Scales samples of more than 8 bits down to 8. A file seldom says which range they use."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin
from PIL.TiffImagePlugin import BITSPERSAMPLE

from wvprompt.errors import InvalidInputError

# The values that stand for white: 0 to 1, and the data of sensors of 8 to 32 bits.
_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16, 31, 32)))
# Rasters mark a gap with -9999, or with the least value of their type.
_NO_DATA = -9999


def grey_to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    if image.mode == "I" and tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] != 2:
        values = values.view(np.uint32)
    elif image.mode == "I" and 16 in tags[BITSPERSAMPLE]:
        values = values.astype(np.int16)
    grey = _scale(values)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # white is zero
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def load(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Load the pixels, rescaling dark 16-bit colour.

    Pillow keeps only the high byte, which is near black for a 12-bit sensor.
    """
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    deep = 16 in tags.get(BITSPERSAMPLE, ()) if tags else image.format == "PNG" and data[24] == 16
    if not (deep and image.mode in ("RGB", "RGBA")):
        image.load()
        return image
    order = "L" if data.startswith(b"II") else "B"
    high = _bytes(image, order, swapped=False)
    bands = 3 if high[..., 3:].max(initial=0) >= 64 else 4
    if high[..., :bands].max() >= 64 or "transparency" in image.info:
        return image
    low = _bytes(Image.open(io.BytesIO(data), formats=["TIFF", "PNG"]), order, swapped=True)
    if tags and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and (low == high).all():
        raise InvalidInputError(
            "This TIFF's bands are compressed one by one, and its 16 bits hold data too dark to "
            "read that way. Save it interleaved by pixel, or at 8 bits."
        )
    high[..., :bands] = _scale(high[..., :bands].astype(np.uint16) << 8 | low[..., :bands])
    scaled = Image.fromarray(high)
    scaled.info = image.info
    return scaled


def _bytes(image: ImageFile.ImageFile, order: str, *, swapped: bool) -> NDArray[np.uint8]:
    """Each sample's high byte or, with `swapped`, its low byte, by reversing the byte order."""
    for index, tile in enumerate(image.tile):
        args = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        # Pillow forgets the depth of a TIFF whose bands are stored one by one.
        mode = str(args[0]) if ";16" in str(args[0]) else f"{args[0]};16{order}"
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B") if swapped else mode
        image.tile[index] = tile._replace(args=(mode, *args[1:]))
    return np.array(image)


def _scale(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale from the smallest of `_WHITES` that holds the values, or else stretch them to fit."""
    pixels = values.astype(np.float32)
    known = pixels[np.isfinite(pixels) & (pixels > _NO_DATA)]
    if not known.size:
        raise InvalidInputError("The image holds no data: every pixel is NaN, or marks a gap.")
    if values.dtype.kind == "f":
        # Filters overshoot, and a few pixels should not darken all the others.
        low, high = np.quantile(known, [0.005, 0.995], method="nearest")
        if low == high:
            low, high = known.min(), known.max()
        white = next((w for w in _WHITES if high <= (1.5 if w == 1 else 1.05) * w), high)
    else:
        low, high = known.min(), known.max(where=known != 2**16 - 1, initial=0)
        # 8-bit data that was widened to 16 is meant to be as dark as it is.
        if high < 2**16 and not (known % 257).any():
            low, high = 0, 2**16 - 1
        white = min(next((w for w in _WHITES if high <= w), high), np.iinfo(values.dtype).max)
    black = 0
    if low < high and (low < -white / 4 or high < white / 8 or high - low < white / 32):
        black, white = low, high
    np.nan_to_num(pixels, copy=False, nan=black).clip(black, white, out=pixels)
    return np.asarray(np.rint((pixels - black) * (255 / (float(white) - black))), np.uint8)
