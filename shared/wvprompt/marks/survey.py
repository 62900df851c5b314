"""What clean images respond to, so that code vectors can be kept away from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.marks import sizes
from wvprompt.marks.vectors import flat, unflat
from wvprompt.progress import Progress, Update
from wvprompt.prompting import batching
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.feed import Feed

DRIFT_SHARE = 0.03  # Of the mean energy of a logit.


@dataclass(frozen=True)
class Survey:
    # A row for each image: the backbone's logits, and the prompt's scores.
    logits: Tensor
    scores: Tensor
    # Orthonormal rows in the form's parameters, along which clean images' margins move most.
    sensitive: Tensor


def survey(prompt: Prompt, feed: Feed, bits: int, progress: Progress) -> Survey:
    vector = flat(prompt)
    room = sizes.MAX_GRADIENT_VALUES // len(vector)
    rows = np.arange(min(len(feed), sizes.IMAGES_PER_BIT * bits, room))
    gradients, logits = vector.new_empty(len(rows), len(vector)), []

    def respond(batch: slice) -> Tensor:
        own = vector.repeat(len(rows[batch]), 1).requires_grad_()
        source = prompt.logits(feed.images(rows[batch]), unflat(prompt, own))
        top = prompt.scores(source).topk(2).values
        (gradient,) = torch.autograd.grad((top[:, 0] - top[:, 1]).sum(), own)
        gradients[batch] = F.normalize(gradient)
        return source.detach()

    for batch, source in batching.over(prompt, len(rows), respond):
        logits.append(source)
        progress(Update("surveying clean images", batch.stop, len(rows)))
    source = torch.cat(logits)
    count = min(sizes.DIRECTIONS_PER_BIT * bits, int(len(vector) * sizes.SENSITIVE_SHARE))
    return Survey(source, prompt.scores(source).detach(), principal(gradients, count))


def principal(rows: Tensor, count: int) -> Tensor:
    """Up to `count` of the main directions of `rows`, uncentred."""
    energy, mix = torch.linalg.eigh((rows @ rows.T).double())
    top = torch.nonzero(energy > 1e-6 * energy[-1]).flatten()[-count:]
    directions: Tensor = (mix[:, top] / energy[top].sqrt()).T.float() @ rows
    return directions


def matched_filters(probes: Tensor, clean: Tensor) -> Tensor:
    """
    For each probe's logits in `probes`, the weights that pass them best against the logits of
    clean images, those of the other probes, and drift. Clean images give each an RMS of 1.
    """
    # A filter is quieter on the images that it was fitted to, so others measure it.
    unseen, seen = clean[::4], clean[torch.arange(len(clean)) % 4 > 0]
    noise = torch.cat([probes / len(probes) ** 0.5, seen / max(1, len(seen)) ** 0.5]).double()
    floor = DRIFT_SHARE * noise.square().sum(0).mean() + 1e-12
    gram = noise @ noise.T + floor * torch.eye(len(noise), device=noise.device)
    filters: Tensor = torch.linalg.solve(gram, noise)[: len(probes)].float()
    loudness = (filters @ unseen.T).square().mean(1, keepdim=True).sqrt()
    return filters / loudness.clamp(min=1e-12)
