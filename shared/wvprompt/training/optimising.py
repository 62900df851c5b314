"""What the training loops share: resumable steps, rate schedules, and saved optimiser state."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from wvprompt.formats.container import Tensors
from wvprompt.progress import Progress, silent


class Resumable(ABC):
    """Long work in short steps. It can be saved after any step, and resumed by a new object."""

    steps: int
    step = 0

    @abstractmethod
    def advance(self, progress: Progress = silent) -> None: ...

    @abstractmethod
    def state(self) -> Tensors: ...

    @abstractmethod
    def restore(self, state: Tensors) -> None: ...

    @property
    def done(self) -> bool:
        return self.step >= self.steps

    def run(self, progress: Progress = silent, seconds: float = math.inf) -> None:
        """Take steps until the work is done, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        while not self.done:
            self.advance(progress)
            if time.monotonic() >= deadline:
                break


def cosine(step: int, steps: int, warmup: int = 0) -> float:
    """The share of the full learning rate to use at `step`."""
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def trapezoid(step: int, steps: int, warmup: int = 0) -> float:
    """Like `cosine`, for a rate that warms up, holds, and falls to zero over the last 60%."""
    return min((step + 1) / (warmup or 0.05 * steps), 1, (steps - step) / (0.6 * steps))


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
