"""Attacks that need no data: arithmetic on the tensors of one copy."""

import numpy as np

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.theft import Attack, Theft, editing
from wvprompt.formats.prompt_file import PromptFile


def add_noise(file: PromptFile, share: float, seed: int = 0) -> PromptFile:
    """Add Gaussian noise, whose standard deviation is `share` of each tensor's own."""
    random = np.random.default_rng(seed)
    return file.with_tensors(
        **{name: random.normal(t, share * t.std()) for name, t in file.learned().items()}
    )


def quantise(file: PromptFile, bits: int) -> PromptFile:
    """Round each tensor to evenly spaced levels between its minimum and maximum."""
    rounded = {}
    for name, tensor in file.learned().items():
        step = np.ptp(tensor) / (2**bits - 1) or 1
        rounded[name] = np.round((tensor - tensor.min()) / step) * step + tensor.min()
    return file.with_tensors(**rounded)


def drop_form(file: PromptFile) -> PromptFile:
    return file.with_tensors(**{name: np.zeros(size) for name, size in file.form.shapes().items()})


def shrink(file: PromptFile, share: float) -> PromptFile:
    """Scale the form's effect by `share`. An adapter's two matrices each get the square root."""
    factor = share**0.5 if file.form.rank else share
    return file.with_tensors(**{name: factor * file.tensors[name] for name in file.form.shapes()})


def _shrink_most(theft: Theft) -> Pirate:
    def at(percent: int) -> Pirate:
        return theft.serving(shrink(theft.file, percent / 100))

    return theft.strongest(range(90, 20, -10), at, "scaled to {}%")


ATTACKS = {
    "shrink": Attack("The form scaled down", _shrink_most).on_backbone(),
    "drop-pixels": editing("Only the mapping is kept", drop_form).on_backbone().on_request(),
    **{
        f"noise-{percent}": editing(
            f"Noise at {percent}% of each tensor's deviation", add_noise, share=percent / 100
        ).on_request()
        for percent in (20, 50)
    },
    "quantise-8": editing("Rounded to 8 bits", quantise, bits=8).on_request(),
    "quantise-4": editing("Rounded to 4 bits", quantise, bits=4),
}
