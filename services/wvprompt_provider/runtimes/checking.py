"""Compares a fast runtime with the library, and says which of its labels can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt_provider.runtimes.base import Runtime
from wvprompt_provider.runtimes.samples import sample_inputs

# Of an image's logits, as shares of their deviation: from the library's, and between batches.
MAX_ERROR, MAX_DRIFT = 0.3, 0.05
BATCH_SIZES = (1, 2, 3, 4, 7, 15)
# The largest of 32 errors is about two deviations, so a sure label leads by about four.
MAGNIFIED = 2


class CheckFailedError(Exception):
    pass


@dataclass(frozen=True)
class Checked:
    runtime: Runtime
    # A row for each sample, in both directions, and the samples' typical deviation of logits.
    errors: Tensor
    scale: float

    def sure(self, inputs: Tensor, logits: Tensor, scores: Callable[[Tensor], Tensor]) -> Tensor:
        """Whether each image's label would outlast every error that the check saw, magnified."""
        size = MAGNIFIED * (logits.std(1) / self.scale).clamp(min=1)
        moved = logits[:, None] + size[:, None, None] * self.errors
        labels = scores(moved.flatten(0, 1)).argmax(1).view(len(logits), -1)
        unclipped = inputs.abs().amax((1, 2, 3)) <= self.runtime.max_input
        return (labels == labels[:, :1]).all(1) & unclipped & logits.isfinite().all(1)


@torch.inference_mode()
def check(runtime: Runtime, backbone: Backbone, canvas: int) -> Checked:
    """On images that it was not calibrated with: singly, and in batches up to the largest."""
    inputs, most = sample_inputs(backbone, canvas, seed=1), backbone.batch_size(canvas)
    exact = torch.cat([backbone(part) for part in inputs.split(most)])
    singly = torch.cat([runtime(one, True) for one in inputs.split(1)])
    _require_close(singly, exact, MAX_ERROR, "its logits are not the library's")
    for size in sorted({most, *(size for size in BATCH_SIZES if size < most)}):
        rows = torch.arange(size, 2 * size) % len(inputs)
        together = runtime(inputs[rows], False)
        _require_close(together, singly[rows], MAX_DRIFT, f"a batch of {size} changes its logits")
    return Checked(runtime, torch.cat([singly - exact, exact - singly]), float(exact.std(1).mean()))


def _require_close(found: Tensor, wanted: Tensor, limit: float, fault: str) -> None:
    worst = float(((found - wanted).square().mean(1).sqrt() / wanted.std(1)).max())
    if not worst <= limit:
        raise CheckFailedError(f"{fault}, by up to {worst:.0%}")
