"""The paper's pruning: the smallest of a prompt's pixel parameters become zero."""

import numpy as np

from wvprompt.formats.prompt_file import PromptFile


def prune(file: PromptFile, share: float, *, blocks: bool) -> PromptFile:
    """With `blocks`, each side of the frame loses its own share. Without, all rank as one."""
    geometry = file.header.geometry
    pixels = file.tensors["pixels"].flatten()
    groups = geometry.blocks().flatten()[geometry.places()].repeat(3) * blocks
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        ranked = members[np.argsort(np.abs(pixels[members]), kind="stable")]
        pixels[ranked[: round(share * len(ranked))]] = 0
    return file.with_tensors(pixels=pixels.reshape(-1, 3))
