"""Random label mapping: source classes chosen with no look at the data."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, OneToOne


class Random(OneToOne):
    reads_data = False

    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        sources, classes = seen.counts.shape
        if recipe.first_classes:
            return {"sources": torch.arange(classes)}
        generator = torch.Generator().manual_seed(recipe.seed)
        return {"sources": torch.randperm(sources, generator=generator)[:classes]}


MAPPING = Random()
