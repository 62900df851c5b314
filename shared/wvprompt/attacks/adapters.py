"""Attacks on the two low-rank matrices of the form `lora`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.theft import Attack, Cost, Theft
from wvprompt.attacks.tuning import tuner
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.prompt import Prompt

SHARES_OF_RANK = (3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16)


def cut_rank(prompt: Prompt, rank: int) -> PromptFile:
    """Truncate each linear layer's adapter to its `rank` largest singular values."""
    file, transformer = prompt.file(), prompt.backbone.transformer
    assert transformer
    downs, ups = (
        np.split(file.tensors[name], np.cumsum(sizes)[:-1], -1)  # Views, which are changed below.
        for name, sizes in zip(("down", "up"), transformer.linear_sizes, strict=True)
    )
    for down, up in zip(downs, ups, strict=True):
        inward, outward = np.linalg.qr(down.mT), np.linalg.qr(up.mT)
        left, values, right = np.linalg.svd(inward.R @ outward.R.mT)
        values[:, rank:] = 0
        roots = np.sqrt(values)[..., None]
        down[:], up[:] = roots * (inward.Q @ left).mT, roots * (right @ outward.Q.mT)
    return file


def beside(file: PromptFile, down: NDArray[np.floating]) -> PromptFile:
    """Append a second adapter that starts from `down`. Its `up` is zero, so no output changes."""
    blank = np.zeros((*down.shape[:2], file.form.width))
    tensors = {
        name: np.concatenate([file.tensors[name], more], 1, dtype=np.float32)
        for name, more in (("down", down), ("up", blank))
    }
    geometry = file.header.geometry.model_copy(update={"rank": tensors["down"].shape[1]})
    header = file.header.model_copy(update={"geometry": geometry})
    return replace(file, header=header, tensors={**file.tensors, **tensors})


def fresh_adapter(theft: Theft) -> Pirate:
    """Train a second adapter beside the frozen first, which is the same as merging the first."""
    form = theft.file.form
    prompt = Prompt(beside(theft.file, form.start(np.random.default_rng())["down"]))
    for matrix in prompt.form_tensors().values():
        trained = matrix.new_ones(matrix.shape[1], 1)
        trained[: form.rank] = 0
        matrix.register_hook(trained.mul)
    return theft.serving(tuner(prompt, theft.data, theft.recipe).finish(theft.progress))


def _cut_most(theft: Theft) -> Pirate:
    def at(rank: int) -> Pirate:
        return theft.serving(cut_rank(theft.pirate.prompt, rank))

    ranks = dict.fromkeys(max(1, int(share * theft.file.form.rank)) for share in SHARES_OF_RANK)
    return theft.strongest(list(ranks), at, "rank {}")


ATTACKS = {
    "cut-rank": Attack("The adapters cut to a lower rank", _cut_most, form="lora"),
    "fresh-adapter": Attack(
        "A new adapter trained on the merged weights", fresh_adapter, Cost.TUNING, form="lora"
    ).on_request(),
}
