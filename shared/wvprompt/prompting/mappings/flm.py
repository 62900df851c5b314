"""Frequency label mapping, equation 3. Repeated before every epoch it is ILM, equation 4."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.tally import Tally


def fit(tally: Tally, recipe: Recipe) -> dict[str, Tensor]:
    counts = tally.counts.cpu().clone()
    classes = counts.shape[1]
    sources = torch.empty(classes, dtype=torch.int64)
    for _ in range(classes):
        # argmax takes the first of equals: the lowest source, then the lowest target.
        source, target = divmod(int(counts.argmax()), classes)
        sources[target] = source
        counts[source, :] = counts[:, target] = -1
    return {"sources": sources}
