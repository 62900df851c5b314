"""The one interface, and how the cores are shared."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from wvprompt.prompting.batching import AT_ONCE

# Read at import, since `use_threads` also changes what later threads start with.
THREADS = torch.get_num_threads()
# Passes at once. With one, all its cores would stall whenever a request took one of them away.
PASSES = min(AT_ONCE, THREADS)


class Runtime(ABC):
    # The largest input that it takes without clipping.
    max_input = math.inf

    @abstractmethod
    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        """The backbone's logits, from any thread. A pass that is `alone` may take every core."""
