"""An optimiser whose steps move the outputs for a few images, and leave most others alone.

A layer's inputs vary mostly along a few directions that all images share, and a plain gradient
lies along those too. This optimiser divides the gradient by the inputs' second moment, as in K-FAC
(Martens and Grosse, 2015). A probe's mark then rests on what is peculiar to that probe.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

# A step changes a layer's outputs by this share of their size, whatever the scale of its weights.
STEP = 0.002
_MOMENTUM = 0.8
# Added to the second moment's diagonal, as a share of its mean. Without it the marks would rest on
# the lowest-variance directions, which a JPEG or a little fine-tuning disturbs.
_DAMPING = 0.3


class Whitened(torch.optim.Optimizer):
    """`moments` has the second moment of the input channels of each weight's layer."""

    def __init__(self, weights: Sequence[Tensor], moments: Sequence[Tensor]) -> None:
        super().__init__(weights, {"lr": STEP})
        self._inverses, self._sizes = [], []
        for weight, moment in zip(weights, moments, strict=True):
            damping = _DAMPING * moment.diagonal().mean() + 1e-12
            identity = torch.eye(len(moment), device=moment.device)
            self._inverses.append(torch.linalg.inv(moment + damping * identity))
            rows = weight.detach().movedim(1, -1).flatten(0, -2)
            self._sizes.append((rows @ moment * rows).sum().sqrt())

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for weight, inverse, size in zip(group["params"], self._inverses, self._sizes, strict=True):
            gradient = weight.grad.movedim(1, -1)
            if not (state := self.state[weight]):
                state["momentum"] = gradient.new_zeros(gradient.shape)
            momentum = state["momentum"].mul_(_MOMENTUM).add_(gradient)
            direction = momentum @ inverse
            length = torch.vdot(direction.flatten(), momentum.flatten()).clamp(min=1e-30).sqrt()
            weight.movedim(1, -1).sub_(direction.mul_(group["lr"] * size / length))
