"""Frequency label mapping, equation 3."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, OneToOne


class Frequency(OneToOne):
    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        counts = seen.counts.cpu().clone()
        classes = counts.shape[1]
        sources = torch.empty(classes, dtype=torch.int64)
        for _ in range(classes):
            # argmax takes the first of equals: the lowest source, then the lowest target.
            source, target = divmod(int(counts.argmax()), classes)
            sources[target] = source
            counts[source, :] = counts[:, target] = -1
        return {"sources": sources}


MAPPING = Frequency()
