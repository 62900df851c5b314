"""What the resumable optimisations share: their schedule and their state."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from wvprompt.formats.container import Tensors


def cosine(step: int, steps: int, warmup: int = 0) -> float:
    """The share of the full learning rate to use at `step`."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def arrays(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def save_moments(optimiser: torch.optim.Optimizer) -> Tensors:
    state = optimiser.state_dict()["state"]
    return arrays({f"{i}.{name}": value for i in state for name, value in state[i].items()})


def load_moments(optimiser: torch.optim.Optimizer, moments: Tensors) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, array in moments.items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = torch.tensor(array)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
