"""Attacks that need no data: arithmetic on the tensors of one copy, or of several."""

from collections.abc import Sequence

import numpy as np

from wvprompt.attacks.theft import Attack, Pirate, editing
from wvprompt.formats.prompt_file import PromptFile


def add_noise(file: PromptFile, share: float, seed: int = 0) -> PromptFile:
    """Gaussian noise, as a share of each tensor's deviation."""
    random = np.random.default_rng(seed)
    return file.with_tensors(
        **{name: random.normal(t, share * t.std()) for name, t in file.learned().items()}
    )


def quantise(file: PromptFile, bits: int) -> PromptFile:
    """Each tensor rounded to evenly spaced levels between its extremes."""
    rounded = {}
    for name, tensor in file.learned().items():
        step = np.ptp(tensor) / (2**bits - 1) or 1
        rounded[name] = np.round((tensor - tensor.min()) / step) * step + tensor.min()
    return file.with_tensors(**rounded)


def average(copies: Sequence[PromptFile]) -> PromptFile:
    return copies[0].with_tensors(
        **{name: np.mean([c.tensors[name] for c in copies], 0) for name in copies[0].learned()}
    )


def drop_form(file: PromptFile) -> PromptFile:
    return file.with_tensors(**{name: np.zeros(size) for name, size in file.form.shapes().items()})


def _pooling(count: int) -> Attack:
    return Attack(
        f"The mean of {count} licensed copies", lambda theft: Pirate(average(theft.copies[:count]))
    )


ATTACKS = {
    "drop-pixels": editing("Only the mapping is kept", drop_form),
    "noise-20": editing("Noise at 20% of each tensor's deviation", add_noise, share=0.2),
    "noise-50": editing("Noise at 50% of each tensor's deviation", add_noise, share=0.5),
    "quantise-8": editing("Rounded to 8 bits", quantise, bits=8),
    "quantise-4": editing("Rounded to 4 bits", quantise, bits=4),
    "average-2": _pooling(2),
    "average-4": _pooling(4),
}
