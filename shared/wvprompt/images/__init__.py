"""The one image decoder, so that training, serving and audits all see the same pixels.

`depth` scales samples down to 8 bits, and `colour` converts other colour spaces to sRGB.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.images import colour, depth

MAX_IMAGE_BYTES = 64 * 2**20
MAX_PIXELS = 80_000_000
PADDING = 128

# Pillow also reads EPS, by running Ghostscript, and dozens of formats that see little scrutiny.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
# What Pillow and its codecs raise on a damaged file.
_DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    ArithmeticError,
    struct.error,
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_MANY_PIXELS = f"The image has more than {MAX_PIXELS:,} pixels. Scale it down."

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def decode(data: bytes, *, side: int | None = None) -> Image.Image:
    """The image as a person sees it: upright, 8-bit sRGB, over white, with no metadata.

    Given the `side` that it will be fitted to, a large JPEG is decoded at reduced size.
    """
    with _opened(data, side) as image:
        _rescale_colour_key(image)
        rgb = _to_rgb(image, data)
        turn = _UPRIGHT.get(_orientation(image))
    upright = rgb.copy() if turn is None else rgb.transpose(turn)
    upright.info = {}
    return upright


def stored_size(data: bytes, *, side: int | None = None) -> tuple[int, int]:
    """The width and height that `decode` will read, before EXIF rotation, from the header alone."""
    with _opened(data, side) as image:
        return image.size


def pixel_count(data: bytes, *, side: int | None = None) -> int:
    """How many pixels `decode` will hold, from the header alone."""
    width, height = stored_size(data, side=side)
    return width * height


def fit(
    image: Image.Image, side: int, *, resized: int = 0, how: str = "squash", bicubic: bool = False
) -> NDArray[np.uint8]:
    """Make the image a square of `side`: squash it, crop its longer axis, or pad its shorter one.

    With `resized`, do as Resize(resized) and CenterCrop(side) would, which trims a square too.
    """
    kernel = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    if how == "pad":
        width, height = (max(1, side * length // max(image.size)) for length in image.size)
        square = Image.new("RGB", (side, side), (PADDING,) * 3)
        inner = image.resize((width, height), kernel)
        square.paste(inner, ((side - width) // 2, (side - height) // 2))
        return np.array(square)
    if how == "crop":
        short = min(image.size)
        left, top = ((length - short) // 2 for length in image.size)
        image = image.crop((left, top, left + short, top + short))
    if not resized:
        return np.array(image.resize((side, side), kernel))
    # A long strip loses its ends first, or scaling it up would take gigabytes.
    short = min(image.size)
    image = _centre(image, min(image.width, 8 * short), min(image.height, 8 * short))
    width, height = (resized * length // short for length in image.size)
    return np.array(_centre(image.resize((width, height), kernel), side, side))


def encode_png(array: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


@contextmanager
def _opened(data: bytes, side: int | None) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise InvalidInputError("The image is empty.")
    if len(data) > MAX_IMAGE_BYTES:
        raise TooLargeError(f"The image is larger than {MAX_IMAGE_BYTES // 2**20} MiB.")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise TooLargeError(_TOO_MANY_PIXELS)
        if side is not None:
            # Twice the side leaves the final resize enough pixels to filter.
            image.draft(None, (2 * side, 2 * side))
        yield image
    except Image.DecompressionBombError:
        raise TooLargeError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise InvalidInputError(_why_unread(data)) from None
    except _DAMAGE as error:
        if "unknown raw mode" in str(error):  # a TIFF whose bands are stored one by one
            raise InvalidInputError(_why_unread(data)) from error
        raise InvalidInputError(f"The image is damaged: {error}") from error


def _why_unread(data: bytes) -> str:
    """Say why a file is unreadable. Pillow has one error for damage, odd TIFFs and non-images."""
    if data.startswith(b"version https://git-lfs"):
        return "This is a Git LFS pointer, not the image. Run `git lfs pull`."
    if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        with suppress(*_DAMAGE):
            stream = io.BytesIO(data)
            tags = TiffImagePlugin.ImageFileDirectory_v2(stream.read(16 if data[2] == 43 else 8))
            stream.seek(tags.next or 0)
            tags.load(stream)
            bands, bits = (
                tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1),
                tags[TiffImagePlugin.BITSPERSAMPLE][0],
            )
            kind = "floating point" if 3 in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()) else "data"
            marked = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 2
            rgb = "" if bands == 1 or marked else ", not marked as RGB"
            return (
                f"This TIFF cannot be shown: it has {bands} band(s) of {bits}-bit {kind}{rgb}. "
                "Save it as RGB or as one grey band, of 8 or 16 bits."
            )
    if data.startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *TiffImagePlugin.PREFIXES)):
        return "The image's header is damaged, or it has a bit depth that cannot be read."
    return "This is not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image."


def _orientation(image: Image.Image) -> int:
    # If the EXIF block is damaged, show the photo as it is stored, as viewers do.
    with suppress(*_DAMAGE):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _rescale_colour_key(image: ImageFile.ImageFile) -> None:
    """Scale a PNG's transparent colour to 8 bits. Pillow scales only the pixels."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None:
        return
    match image.tile[0].args:
        case "L;2":
            image.info["transparency"] = key * 85
        case "L;4":
            image.info["transparency"] = key * 17
        case "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in key)


def _to_rgb(file: ImageFile.ImageFile, data: bytes) -> Image.Image:
    image = depth.load(file, data)
    profile, grey = image.info.get("icc_profile"), Image.getmodebase(image.mode) == "L"
    if image.mode.startswith(("I", "F")):
        image = depth.grey_to_eight_bits(image)
    # A TIFF's fourth band is alpha only if it says so. Otherwise it is infrared, or the like.
    if isinstance(file, TiffImagePlugin.TiffImageFile) and image.mode == "RGBA":
        image = image if TiffImagePlugin.EXTRASAMPLES in file.tag_v2 else image.convert("RGB")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    mode = "L" if grey else "CMYK" if image.mode == "CMYK" else "RGB"
    if isinstance(profile, bytes) and (transform := colour.profile_to_srgb(profile, mode)):
        image = transform.apply(_as(image, mode))
    elif tag := colour.tag_of(file, data):
        image = colour.tag_to_srgb(_as(image, "RGB"), *tag)
    return _as(image, "RGB") if alpha is None else _flatten(_as(image, "RGB"), alpha)


def _flatten(rgb: Image.Image, alpha: Image.Image) -> Image.Image:
    """Composite over white, or over black if white would leave nothing to see."""
    if not alpha.getbbox():  # Some programs leave an unused alpha channel at 0.
        if rgb.getcolors(1):
            raise InvalidInputError("The image is wholly transparent.")
        return rgb
    flat = Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)
    if any(flat.convert("L").histogram()[:248]):
        return flat
    return Image.composite(rgb, Image.new("RGB", rgb.size, "black"), alpha)


def _as(image: Image.Image, mode: str) -> Image.Image:
    """Convert to `mode`, without the copy that `convert` makes if the mode is the same."""
    return image if image.mode == mode else image.convert(mode)
