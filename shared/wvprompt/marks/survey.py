"""What clean images respond to, so that code vectors can be kept away from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.progress import Progress, Update
from wvprompt.prompting.feed import Feed
from wvprompt.prompting.prompt import Prompt

IMAGES_PER_BIT = 5
DIRECTIONS_PER_BIT = 3
MAX_LOGIT_DIRECTIONS = 512


@dataclass(frozen=True)
class Survey:
    # [images, classes]: the prompt's scores.
    scores: Tensor
    # Orthonormal rows in the space of the pixels, along which clean images' margins move most.
    sensitive: Tensor
    # Orthonormal rows that span the clean logits, and the mean square along each.
    logit_directions: Tensor
    logit_energy: Tensor


def survey(prompt: Prompt, feed: Feed, bits: int, progress: Progress) -> Survey:
    rows = np.arange(min(len(feed), IMAGES_PER_BIT * bits))
    pixels = prompt.get_parameter("pixels").detach().flatten()
    gradients, logits = pixels.new_empty(len(rows), len(pixels)), []
    for batch in prompt.batches(len(rows)):
        own = pixels.repeat(len(rows[batch]), 1).requires_grad_()
        source = prompt.backbone(prompt.inputs(feed.images(rows[batch]), own))
        top = prompt.scores(source).topk(2).values
        (gradient,) = torch.autograd.grad((top[:, 0] - top[:, 1]).sum(), own)
        gradients[batch] = F.normalize(gradient)
        logits.append(source.detach())
        progress(Update("surveying clean images", batch.stop, len(rows)))
    source = torch.cat(logits)
    # A small prompt must keep most of its directions for the code.
    sensitive, _ = principal(gradients, min(DIRECTIONS_PER_BIT * bits, len(pixels) // 4))
    directions, energy = principal(source, MAX_LOGIT_DIRECTIONS)
    return Survey(prompt.scores(source).detach(), sensitive, directions, energy)


def principal(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` uncentred principal directions, and the mean square of `rows` along each."""
    energy, mix = torch.linalg.eigh((rows @ rows.T).double())
    top = torch.nonzero(energy > 1e-6 * energy[-1]).flatten()[-count:]
    directions = (mix[:, top] / energy[top].sqrt()).T.float() @ rows
    return directions, energy[top].float() / len(rows)
