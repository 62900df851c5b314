"""A trained layer on the source logits, fitted by logistic regression."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, Weighted

PENALTY = 60.0
# Logits are strongly correlated. Evening out their principal directions, part of the way, makes
# the fit converge sooner and generalise better.
WHITENING = 0.5


class Linear(Weighted):
    trained = ("weight", "bias")

    @torch.enable_grad()
    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        logits, labels, weights = (torch.cat(column) for column in zip(*seen.kept, strict=True))
        mean = logits.mean(0)
        _, spread, directions = torch.linalg.svd(logits - mean, full_matrices=False)
        real = spread > 1e-4 * spread[0]
        basis = directions[real].T / spread[real] ** WHITENING
        basis /= ((logits - mean) @ basis).square().mean().sqrt()
        features = (logits - mean) @ basis

        classes = seen.counts.shape[1]
        weight = logits.new_zeros(classes, basis.shape[1], requires_grad=True)
        bias = logits.new_zeros(classes, requires_grad=True)
        optimiser = torch.optim.LBFGS([weight, bias], max_iter=150, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            errors = F.cross_entropy(features @ weight.T + bias, labels, reduction="none")
            total = (errors @ weights + PENALTY * weight.square().sum()) / len(labels)
            total.backward()
            return total.detach()

        optimiser.step(loss)
        on_logits = weight.detach() @ basis.T
        return {"weight": on_logits, "bias": bias.detach() - on_logits @ mean}


MAPPING = Linear()
