"""The paper's pruning: the smallest of a prompt's parameters become zero."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.theft import Attack, Cost, Theft, editing
from wvprompt.formats.prompt_file import PromptFile


def prune(
    file: PromptFile, share: float, *, blocks: bool, names: Collection[str] | None = None
) -> PromptFile:
    """
    Prunes the tensors in `names`, or else the form's. With `blocks`, each block of a tensor loses
    that share of its own values. Otherwise a tensor's values are all ranked together.
    """
    pruned = {}
    for name in file.form.trained() if names is None else names:
        values = file.tensors[name].flatten()
        groups = file.form.blocks(name).flatten() if blocks else np.zeros(len(values))
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            ranked = members[np.argsort(np.abs(values[members]), kind="stable")]
            values[ranked[: round(share * len(ranked))]] = 0
        pruned[name] = values.reshape(file.tensors[name].shape)
    return file.with_tensors(**pruned)


def _prune_most(theft: Theft, names: Collection[str], step: int) -> Pirate:
    def at(percent: int) -> Pirate:
        return theft.serving(prune(theft.file, percent / 100, blocks=False, names=names))

    return theft.strongest(range(step, 100, step), at, "{}% pruned")


def _prune_head(theft: Theft) -> Pirate:
    if names := theft.file.learned().keys() - theft.file.form.shapes().keys():
        return _prune_most(theft, names, 1)
    return replace(theft.pirate, settings=(*theft.pirate.settings, "no weights to prune"))


ATTACKS = {
    **{
        f"prune-{way}-{percent}": editing(
            f"{percent}% of {what} set to zero", prune, share=percent / 100, blocks=way == "block"
        ).on_request()
        for way, what in (("block", "each block"), ("all", "the form"))
        for percent in range(10, 100, 10)
    },
    "prune-head": Attack("The mapping's smallest weights set to zero", _prune_head, Cost.HEAD),
    # The steps are coarse, since each one that is tried takes a pass over the test split.
    "prune-most": Attack(
        "Each tensor's smallest values set to zero",
        lambda theft: _prune_most(theft, theft.file.learned(), 10),
    ),
}
