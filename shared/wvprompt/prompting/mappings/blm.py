"""Bayesian label mapping (Cai et al., 2024): each class is a weighted mean of source classes."""

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, Weighted


class Bayesian(Weighted):
    iterative = True

    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        weight = seen.counts / (seen.counts.sum(1, keepdim=True) + 1)
        weight = weight / weight.sum(0).clamp(min=1e-12)
        return {"weight": weight.T, "bias": torch.zeros(weight.shape[1])}


MAPPING = Bayesian()
