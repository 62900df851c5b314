"""The forward pass: the one place where serving meets the backbone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from wvprompt.prompting.prompt import Prompt

# A prompt, and an image that is already fitted to it.
Query = tuple[Prompt, NDArray[np.uint8]]


@torch.inference_mode()
def label_batch(queries: Sequence[Query]) -> list[str]:
    """One pass for many tasks. Their prompts must share a backbone and a canvas."""
    places: dict[Prompt, list[int]] = defaultdict(list)
    for place, (prompt, _) in enumerate(queries):
        places[prompt].append(place)
    inputs = [
        prompt.inputs(np.stack([queries[place][1] for place in own]))
        for prompt, own in places.items()
    ]
    logits = queries[0][0].backbone(torch.cat(inputs)).split([len(part) for part in inputs])

    labels = [""] * len(queries)
    for (prompt, own), part in zip(places.items(), logits, strict=True):
        for place, index in zip(own, prompt.scores(part).argmax(1).tolist(), strict=True):
            labels[place] = prompt.classes[index]
    return labels
