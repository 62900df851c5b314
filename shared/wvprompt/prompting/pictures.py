"""Reads images from paths, bytes, PIL or arrays, just as the provider reads their files."""

import io
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.geometry import Geometry
from wvprompt.images import MAX_IMAGE_BYTES, decode, fit
from wvprompt.prompting.resizing import fit_bytes

# A file's path or its bytes, or an image that is open.
Picture: TypeAlias = str | PathLike[str] | bytes | Image.Image
Pictures: TypeAlias = NDArray[np.uint8] | Iterable[Picture | NDArray[np.uint8]]


def is_single(images: Picture | Pictures) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4
    return isinstance(images, str | PathLike | bytes | Image.Image)


def fitted(image: Picture | NDArray[Any], geometry: Geometry) -> NDArray[np.uint8]:
    """The square that a prompt of this geometry expects."""
    if isinstance(image, bytes):
        return geometry.prepare(image)
    if isinstance(image, Image.Image):
        return fit(_as_seen(image), geometry.image_side, **geometry.fitting)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            raise InvalidInputError(
                "An image's array must be uint8, as [height, width] or [height, width, 3 or 4], "
                f"and not {image.dtype} {list(image.shape)}. For floats, call the prompt itself."
            )
        if image.shape[2:] == (3,):
            return np.asarray(fit_bytes(image[None], geometry)[0])
        return fitted(Image.fromarray(image), geometry)
    try:
        with Path(image).open("rb") as file:
            return geometry.prepare(file.read(MAX_IMAGE_BYTES + 1))
    except OSError as error:
        raise InvalidInputError(f"Cannot read the image {image}: {error.strerror}.") from error
    except (InvalidInputError, TooLargeError) as error:
        raise type(error)(f"{image}: {error}") from error


def _as_seen(image: Image.Image) -> Image.Image:
    """Apply a PIL image's EXIF rotation, colour profile and alpha, which `convert` ignores."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "RGB" and not image.info.keys() & {"icc_profile", "transparency"}:
        return image
    kind = "PNG" if image.mode in ("1", "P", "L", "RGB") else "TIFF"
    image.save(file := io.BytesIO(), kind, compress_level=0)
    return decode(file.getvalue())
