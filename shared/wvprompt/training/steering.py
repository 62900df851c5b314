"""Steers the seal's gradient around what real images need, so that it costs less accuracy.

It remembers the gradients of the latest clean images, and takes their directions out of the seal's.
A step then moves the triggers, and leaves those images nearly where they were. Fine-tuning moves a
prompt along just such directions, so they also show how it will drift.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.container import Tensors
from wvprompt.training.optimising import arrays

IMAGES = 256
MAX_VALUES = 2**25  # A larger prompt remembers fewer images, which bounds its checkpoints.
RIDGE = 0.1  # About this share is left of a direction that one image has.
SMOOTHING = 0.02


class Steering:
    def __init__(self, values: int, device: torch.device) -> None:
        images = max(1, min(IMAGES, MAX_VALUES // values))
        self._directions = torch.zeros(images, values, device=device)
        self._products = torch.zeros(images, images, device=device)
        self._energy = torch.zeros(values, device=device)
        self._seen = 0
        self._factorise()

    def steered(self, gradient: Tensor, clean: Tensor) -> Tensor:
        """`clean` has a row for each of the step's clean images, which it then remembers."""
        count, device = len(self._directions), gradient.device
        clean = F.normalize(clean[:count], eps=1e-20)
        weight = max(SMOOTHING, len(clean) / (self._seen + len(clean)))
        self._energy.lerp_(clean.square().mean(0), weight)
        scale = self._scale()
        along = self._directions @ (scale * gradient)
        shares = torch.cholesky_solve(along[:, None], self._upper, upper=True)[:, 0]
        steered: Tensor = gradient - shares @ self._directions / scale

        places = torch.arange(self._seen, self._seen + len(clean), device=device) % count
        # Rounded as a checkpoint holds them, so that a resumed job goes the same way.
        self._directions[places] = new = F.normalize(scale * clean).half().float()
        self._products[places] = products = new @ self._directions.T
        self._products[:, places] = products.T
        self._seen += len(clean)
        self._factorise()
        return steered

    def drifts(self, count: int, random: np.random.Generator) -> Tensor:
        """Random moves like those of fine-tuning, with a root mean square of 1.

        The directions are evened out, since training soon undoes a move that many images feel.
        """
        normal = self._energy.new_tensor(random.standard_normal((len(self._directions), count)))
        moves = torch.linalg.solve_triangular(self._upper, normal, upper=True).T @ self._directions
        return F.normalize(moves * self._scale()) * math.sqrt(moves.shape[1])

    def state(self) -> Tensors:
        held = {"products": self._products, "energy": self._energy}
        return arrays(
            held | {"directions": self._directions.half(), "seen": torch.tensor([self._seen])}
        )

    def restore(self, state: Tensors) -> None:
        self._directions.copy_(torch.tensor(state["directions"]))
        self._products.copy_(torch.tensor(state["products"]))
        self._energy.copy_(torch.tensor(state["energy"]))
        self._seen = int(state["seen"][0])
        self._factorise()

    def _scale(self) -> Tensor:
        """Adam divides a step by the root of its energy. Each side of a product takes half."""
        return (self._energy + 1e-3 * self._energy.mean() + 1e-20) ** -0.25

    def _factorise(self) -> None:
        ridge = RIDGE * torch.eye(len(self._products), device=self._energy.device)
        self._upper = torch.linalg.cholesky(self._products + ridge, upper=True)
