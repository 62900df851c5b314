"""The forward pass, which turns a batch of decoded images into labels."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.runtimes import Runtimes
from wvprompt_provider.runtimes.base import Batch, BatchKind, Runtime
from wvprompt_provider.runtimes.checking import CheckedRuntime

# A prompt, and an image that is already resized for it.
Query = tuple[Prompt, NDArray[np.uint8]]


@torch.inference_mode()
def label_batch(runtimes: Runtimes, queries: Sequence[Query], alone: bool = True) -> list[str]:
    """Label the images of several tasks in one pass. Their prompts must be of one `BatchKind`."""
    places: dict[Prompt, list[int]] = defaultdict(list)
    for place, (prompt, _) in enumerate(queries):
        places[prompt].append(place)
    ends = accumulate(map(len, places.values()), initial=0)
    rows = dict(zip(places, starmap(slice, pairwise(ends)), strict=True))

    kind = BatchKind.of(queries[0][0])
    inputs = [
        prompt.inputs(_to_device([queries[place][1] for place in own], kind.backbone.device))
        for prompt, own in places.items()
    ]
    deep = [each for prompt, own in places.items() for each in [prompt.deep()] * len(own)]
    batch = Batch(kind, torch.cat(inputs), deep)
    if fast := runtimes.fast(kind):
        outputs = _with_close_calls_redone(fast, runtimes.exact, batch, rows, alone)
    else:
        outputs = runtimes.exact(batch, alone)
    best = [prompt.scores(outputs[own]).argmax(1) for prompt, own in rows.items()]

    # Read all labels at once, because on a GPU each read forces a synchronisation.
    indices = iter(torch.cat(best).tolist())
    labels = [""] * len(queries)
    for prompt, own in places.items():
        for place in own:
            labels[place] = prompt.classes[next(indices)]
    return labels


def _with_close_calls_redone(
    fast: CheckedRuntime, exact: Runtime, batch: Batch, rows: dict[Prompt, slice], alone: bool
) -> Tensor:
    """Run `fast`, and redo in `exact` each image whose label its rounding could have changed.

    If so many would be redone that `fast` saves no time, the whole batch goes to `exact`.
    """
    each = [(prompt, fast.margin(prompt), own) for prompt, own in rows.items()]
    expected_redos = sum(margin.redo_rate * (own.stop - own.start) for _, margin, own in each)
    use_fast = fast.runtime.is_faster(len(batch), alone, expected_redos / len(batch))
    first = (fast.runtime if use_fast else exact)(batch, alone)
    certain = torch.cat([margin.is_certain(prompt, first[own]) for prompt, margin, own in each])
    certain &= first.isfinite().all(1)
    certain &= batch.inputs.abs().amax((1, 2, 3)) <= fast.runtime.max_input
    flags = certain.tolist()
    for _, margin, own in each:
        margin.count(flags[own])
    if all(flags) or not use_fast:
        return first

    close_calls = [row for row, flag in enumerate(flags) if not flag]
    outputs = first.index_put((~certain,), exact(batch[close_calls], alone))
    for prompt, margin, own in each:
        if not all(flags[own]):
            margin.widen(prompt, outputs[own], first[own] - outputs[own])
    return outputs


def _to_device(images: list[NDArray[np.uint8]], device: torch.device) -> Tensor:
    """Copy images as bytes, a quarter the size of floats, from pinned memory so as not to block."""
    shape = (len(images), *images[0].shape)
    batch = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(images, out=batch.numpy())
    return batch.to(device, non_blocking=True)
