"""Converts to sRGB from an ICC profile, or from a colour tag with ITU-T H.273's numbers."""

import functools
import io
import re

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

Floats = NDArray[np.float64]

# The chromaticities of red, green and blue: BT.709 (as sRGB), BT.2020 and Display P3.
_PRIMARIES = {
    1: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65 = (0.3127, 0.3290)
_LINEAR, _SRGB, _PQ, _HLG = 8, 13, 16, 18
# Finds the colour tags that Pillow does not report: a PNG's cICP chunk and an AVIF's colr box.
_TAG = re.compile(rb"(?:\0\0\0\x04cICP|colrnclx\0)(.)\0?(.)|IDAT|mdat", re.DOTALL)


@functools.lru_cache(maxsize=8)
def profile_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB, or None for a damaged or mismatched profile, which viewers ignore."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None


def tag_of(image: Image.Image, data: bytes) -> tuple[int, int] | None:
    """The primaries and the transfer curve, if they are other than those of sRGB."""
    if nclx := image.info.get("nclx_profile"):
        primaries, curve = nclx["color_primaries"], nclx["transfer_characteristics"]
    elif image.format in ("PNG", "AVIF") and (found := _TAG.search(data)) and found[1]:
        primaries, curve = found[1][0], found[2][0]
    else:
        return None
    primaries = primaries if primaries in _PRIMARIES else 1
    return (primaries, curve) if primaries != 1 or curve in (_LINEAR, _PQ, _HLG) else None


def tag_to_srgb(image: Image.Image, primaries: int, curve: int) -> Image.Image:
    pixels, levels = np.array(image), _light(np.linspace(0, 1, 256), curve)
    # Highlights are clipped, unless most of the picture would be. It is then darkened instead.
    usual = np.median(levels[pixels[::8, ::8].max(axis=2)])
    matrix = np.linalg.solve(_to_xyz(1), _to_xyz(primaries)).T / (1 if usual < 1.05 else 2 * usual)
    # sRGB's curve is undone by looking up the nearest of its 256 levels.
    edges = _light(np.arange(0.5, 255) / 255, _SRGB)
    for strip in np.array_split(pixels, pixels.size // 2**20 + 1):
        strip[:] = np.searchsorted(edges, levels[strip] @ matrix)
    return Image.fromarray(pixels)


def _to_xyz(primaries: int) -> Floats:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*_PRIMARIES[primaries], _D65)]).T
    return np.asarray(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3]))


def _light(signal: Floats, curve: int) -> Floats:
    """Decode to linear light, where 1 is paper white: 203 nits in PQ and 75% in HLG (BT.2408)."""
    if curve == _PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return np.asarray(ratio ** (8192 / 1305) * 10_000 / 203)
    if curve == _HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper) / 0.26496256
    if curve == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
