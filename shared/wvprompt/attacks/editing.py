"""Attacks that need no data: arithmetic on the tensors of one copy, or of several."""

from collections.abc import Sequence

import numpy as np

from wvprompt.formats.container import Tensors
from wvprompt.formats.prompt_file import PromptFile


def add_noise(file: PromptFile, share: float, seed: int = 0) -> PromptFile:
    """Gaussian noise, as a share of each tensor's deviation."""
    random = np.random.default_rng(seed)
    return file.with_tensors(
        **{name: random.normal(t, share * t.std()) for name, t in _learned(file).items()}
    )


def quantise(file: PromptFile, bits: int) -> PromptFile:
    """Each tensor rounded to evenly spaced levels between its extremes."""
    rounded = {}
    for name, tensor in _learned(file).items():
        step = np.ptp(tensor) / (2**bits - 1) or 1
        rounded[name] = np.round((tensor - tensor.min()) / step) * step + tensor.min()
    return file.with_tensors(**rounded)


def average(copies: Sequence[PromptFile]) -> PromptFile:
    return copies[0].with_tensors(
        **{name: np.mean([c.tensors[name] for c in copies], 0) for name in _learned(copies[0])}
    )


def drop_pixels(file: PromptFile) -> PromptFile:
    return file.with_tensors(pixels=np.zeros_like(file.tensors["pixels"]))


def _learned(file: PromptFile) -> Tensors:
    return {name: file.tensors[name] for name in ("pixels", "weight") if name in file.tensors}
