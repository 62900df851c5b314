"""A trained layer on the source logits, fitted by logistic regression."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings.base import Observations, Weighted

PENALTY = 60.0
# Logits are strongly correlated, so partly whitening them makes the fit converge sooner and
# generalise better. 0 is no whitening, and 1 is full.
WHITENING = 0.5


@torch.enable_grad()
def logistic(
    outputs: Tensor,
    labels: Tensor,
    weights: Tensor,
    classes: int,
    penalty: float = PENALTY,
    iterations: int = 150,
) -> dict[str, Tensor]:
    mean = outputs.mean(0)
    _, spread, directions = torch.linalg.svd(outputs - mean, full_matrices=False)
    real = spread > 1e-4 * spread[0]
    basis = directions[real].T / spread[real] ** WHITENING
    basis /= ((outputs - mean) @ basis).square().mean().sqrt()
    features = (outputs - mean) @ basis

    weight = outputs.new_zeros(classes, basis.shape[1], requires_grad=True)
    bias = outputs.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        errors = F.cross_entropy(features @ weight.T + bias, labels, reduction="none")
        total = (errors @ weights + penalty * weight.square().sum()) / len(labels)
        total.backward()
        return total.detach()

    optimiser.step(loss)
    on_outputs = weight.detach() @ basis.T
    return {"weight": on_outputs, "bias": bias.detach() - on_outputs @ mean}


class Linear(Weighted):
    trained = ("weight", "bias")

    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]:
        logits, labels, weights = (torch.cat(column) for column in zip(*seen.kept, strict=True))
        return logistic(logits, labels, weights, seen.counts.shape[1])


MAPPING = Linear()
