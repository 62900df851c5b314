"""The forward pass: the one place where serving meets the backbone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.runtimes import Runtimes

# A prompt, and an image that is already fitted to it.
Query = tuple[Prompt, NDArray[np.uint8]]


@torch.inference_mode()
def label_batch(runtimes: Runtimes, queries: Sequence[Query], alone: bool = True) -> list[str]:
    """One pass for many tasks. Their prompts must share a backbone and a canvas."""
    places: dict[Prompt, list[int]] = defaultdict(list)
    for place, (prompt, _) in enumerate(queries):
        places[prompt].append(place)
    parts = [
        prompt.inputs(_send([queries[place][1] for place in own], prompt.backbone.device))
        for prompt, own in places.items()
    ]
    inputs, sizes = torch.cat(parts), [len(part) for part in parts]
    if fast := runtimes.fast(queries[0][0].geometry.canvas):
        logits = fast.runtime(inputs, alone)
        each = zip(parts, logits.split(sizes), places, strict=True)
        sure = torch.cat([fast.sure(part, own, prompt.scores) for part, own, prompt in each])
        if not sure.all():
            logits[~sure] = runtimes.exact(inputs[~sure], alone)
    else:
        logits = runtimes.exact(inputs, alone)
    best = [p.scores(own).argmax(1) for p, own in zip(places, logits.split(sizes), strict=True)]

    # Read at one go, because each read makes the processor wait for a GPU.
    indices = iter(torch.cat(best).tolist())
    labels = [""] * len(queries)
    for prompt, own in places.items():
        for place in own:
            labels[place] = prompt.classes[next(indices)]
    return labels


def _send(images: list[NDArray[np.uint8]], device: torch.device) -> Tensor:
    """As bytes, a quarter the size of floats, and from pinned memory, so that nothing waits."""
    shape = (len(images), *images[0].shape)
    batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(images, out=batch.numpy())
    return batch.to(device, non_blocking=True)
