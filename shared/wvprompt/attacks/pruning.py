"""The paper's pruning: the smallest of a form's parameters become zero."""

import numpy as np

from wvprompt.attacks.theft import editing
from wvprompt.formats.prompt_file import PromptFile


def prune(file: PromptFile, share: float, *, blocks: bool) -> PromptFile:
    """With `blocks`, each block of a parameter loses its own share. Without, all rank as one."""
    pruned = {}
    for name, shape in file.form.shapes().items():
        values, groups = file.tensors[name].flatten(), file.form.blocks(name).flatten() * blocks
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            ranked = members[np.argsort(np.abs(values[members]), kind="stable")]
            values[ranked[: round(share * len(ranked))]] = 0
        pruned[name] = values.reshape(shape)
    return file.with_tensors(**pruned)


ATTACKS = {
    f"prune-{way}-{percent}": editing(
        f"{percent}% of {what} set to zero", prune, share=percent / 100, blocks=way == "block"
    )
    for way, what in (("block", "each block"), ("all", "all pixels"))
    for percent in range(10, 100, 10)
}
