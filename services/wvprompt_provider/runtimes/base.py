"""The one interface, and how the cores are shared."""

from typing import Protocol

import torch
from torch import Tensor

from wvprompt.prompting import parallel

# Read at import, since `use_threads` also changes what later threads start with.
THREADS = torch.get_num_threads()
# Passes at once. With one, all its cores would stall whenever a request took one of them away.
LANES = min(parallel.LANES, THREADS)


class Runtime(Protocol):
    def __call__(self, inputs: Tensor, alone: bool) -> Tensor:
        """The backbone's logits, from any thread. A pass that is `alone` may take every core."""
