"""Random label mapping: source classes chosen with no look at the data."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.tally import Tally


def fit(tally: Tally, recipe: Recipe) -> dict[str, Tensor]:
    sources, classes = tally.counts.shape
    if recipe.first_classes:
        return {"sources": torch.arange(classes)}
    generator = torch.Generator().manual_seed(recipe.seed)
    return {"sources": torch.randperm(sources, generator=generator)[:classes]}
