"""Finds the directions that clean images respond to, so that code vectors can avoid them."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.marks import sizes
from wvprompt.progress import Progress, Update
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.feed import Feed

DRIFT_SHARE = 0.03  # The variance allowed for drift, as a share of a logit's mean square.


def flat(prompt: Prompt) -> Tensor:
    """The form's parameters as one vector."""
    return torch.cat([tensor.detach().flatten() for tensor in prompt.form_tensors().values()])


def unflat(prompt: Prompt, rows: Tensor) -> dict[str, Tensor]:
    """Undo `flat` for a batch of vectors. Each parameter gets a leading axis for the batch."""
    shapes = prompt.form.shapes()
    parts = rows.split([math.prod(shape) for shape in shapes.values()], 1)
    return {name: part.unflatten(1, shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def survey(prompt: Prompt, feed: Feed, bits: int, progress: Progress) -> tuple[Tensor, Tensor]:
    """Return some images' logits, and the directions in the form that move their margins most."""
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

    for batch, source in prompt.over_batches(len(rows), respond):
        logits.append(source)
        progress(Update("surveying clean images", batch.stop, len(rows)))
    # The gradients' principal directions, uncentred and orthonormal.
    count = min(sizes.DIRECTIONS_PER_BIT * bits, int(len(vector) * sizes.SENSITIVE_SHARE))
    energy, mix = torch.linalg.eigh((gradients @ gradients.T).double())
    top = torch.nonzero(energy > 1e-6 * energy[-1]).flatten()[-count:]
    return torch.cat(logits), (mix[:, top] / energy[top].sqrt()).T.float() @ gradients


def matched_filters(probes: Tensor, clean: Tensor) -> Tensor:
    """
    For each row of logits in `probes`, return the weights that best separate it from clean images,
    the other probes and drift. Each filter is scaled so that its RMS on clean images is 1.
    """
    # A filter responds less to the images that it was fitted to, so held-out ones set its scale.
    unseen, seen = clean[::4], clean[torch.arange(len(clean)) % 4 > 0]
    noise = torch.cat([probes / len(probes) ** 0.5, seen / max(1, len(seen)) ** 0.5]).double()
    floor = DRIFT_SHARE * noise.square().sum(0).mean() + 1e-12
    gram = noise @ noise.T + floor * torch.eye(len(noise), device=noise.device)
    filters: Tensor = torch.linalg.solve(gram, noise)[: len(probes)].float()
    rms = (filters @ unseen.T).square().mean(1, keepdim=True).sqrt()
    return filters / rms.clamp(min=1e-12)
