"""Caches the backbone's outputs, so that prompts which differ only in the head share them."""

from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import fit_bytes

MAX_BYTES = 256 * 2**20
_OVERHEAD = 400  # The bytes that a cache entry takes for its key, array object and links.


class Passes:
    """A least-recently-used cache of backbone outputs, keyed by the form and the fitted image."""

    def __init__(self, room: int = MAX_BYTES) -> None:
        self._known: OrderedDict[bytes, NDArray[np.float32]] = OrderedDict()
        self._room = room
        self.made = 0

    @torch.no_grad()
    def outputs(self, prompt: Prompt, pixels: NDArray[np.uint8]) -> Tensor:
        form = sha256(repr((prompt.backbone.digest, prompt.geometry, prompt.pooled)).encode())
        for tensor in prompt.form_tensors().values():
            form.update(tensor.numpy(force=True).tobytes())
        keys = [sha256(form.digest() + image.tobytes()).digest() for image in pixels]
        new = {key: row for row, key in enumerate(keys) if key not in self._known}
        unseen, their_keys = pixels[list(new.values())], list(new)
        for rows, found in prompt.over_batches(len(new), lambda r: prompt.outputs(unseen[r])):
            for key, output in zip(their_keys[rows], found.numpy(force=True), strict=True):
                self._known[key] = output.copy()
        self.made += len(new)
        for key in keys:
            self._known.move_to_end(key)
        outputs = np.stack([self._known[key] for key in keys])
        while len(self._known) * (outputs[0].nbytes + _OVERHEAD) > self._room:
            self._known.popitem(last=False)
        return torch.tensor(outputs, device=prompt.backbone.device)

    def classify(self, prompt: Prompt, images: Sequence[Image.Image]) -> list[str]:
        scores = prompt.scores(self.outputs(prompt, fit_bytes(images, prompt.geometry)))
        return [prompt.classes[label] for label in scores.argmax(1).tolist()]
