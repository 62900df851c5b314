"""A prompt on its backbone, as a torch module."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.images import fit
from wvprompt.prompting.parallel import LANES, A, B, in_lanes

Images = NDArray[np.uint8] | Tensor


class Prompt(nn.Module):
    """
    Takes floats in 0..1 as [n, 3, height, width], or uint8 as [n, height, width, 3], and gives a
    score for each of `classes`. Its parameters are the prompt's alone: the backbone is frozen.
    """

    def __init__(self, file: PromptFile, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.backbone = backbone or Backbone.load(file.header.backbone)
        self.backbone.check(file)
        self.header = file.header
        self.classes = file.header.classes
        self.geometry = file.header.geometry
        device = self.backbone.device
        self._places = torch.tensor(self.geometry.places(), device=device)
        for name, array in file.tensors.items():
            tensor = torch.tensor(array, device=device)
            self.register_parameter(name, nn.Parameter(tensor, tensor.is_floating_point()))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls(PromptFile.from_bytes(Path(path).read_bytes()))

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters())

    def file(self) -> PromptFile:
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors().items()}
        return PromptFile(self.header, arrays)

    def assign(self, tensors: Mapping[str, Images | NDArray[np.generic]]) -> None:
        for name, tensor in tensors.items():
            value = tensor if isinstance(tensor, Tensor) else torch.tensor(tensor)
            self.get_parameter(name).detach().copy_(value)

    def fitted(self, images: Images) -> Tensor:
        """Images as floats in 0..1 on the device, at the size that the geometry expects."""
        batch = images if isinstance(images, Tensor) else torch.tensor(images)
        batch = batch.to(self.backbone.device)
        if batch.dtype == torch.uint8:
            batch = batch.permute(0, 3, 1, 2) / 255
        side = self.geometry.image_side
        if batch.shape[-2:] == (side, side):
            return batch
        return F.interpolate(
            batch, (side, side), mode="bilinear", antialias=max(batch.shape[-2:]) > side
        )

    def inputs(self, images: Images, pixels: Tensor | None = None) -> Tensor:
        """Equation 1. `pixels` stands in for the prompt's own, and may have a row per image."""
        canvas, frame = self.geometry.canvas, self.geometry.frame
        normalised = self.backbone.normalised(self.fitted(images))
        if self.geometry.form == "inset":
            normalised = F.pad(normalised, [frame] * 4)
        pixels = self.get_parameter("pixels") if pixels is None else pixels
        pixels = pixels.reshape(-1, self.geometry.size, 3)
        overlay = pixels.new_zeros(len(pixels), canvas**2, 3).index_copy_(1, self._places, pixels)
        overlay = overlay.view(-1, canvas, canvas, 3).permute(0, 3, 1, 2)
        if self.geometry.form == "random_patch":
            overlay = overlay.roll(torch.randint(canvas - frame + 1, (2,)).tolist(), (2, 3))
        return normalised + overlay

    def scores(self, logits: Tensor, tensors: Mapping[str, Tensor] | None = None) -> Tensor:
        """The mapping. A `weight` in `tensors` may have a matrix for each image."""
        tensors = tensors or self.tensors()
        if "sources" in tensors:
            return logits[:, tensors["sources"]]
        weight = tensors["weight"]
        mapped = logits @ weight.T if weight.ndim == 2 else (weight @ logits[..., None])[..., 0]
        return mapped + tensors["bias"]

    def forward(self, images: Images) -> Tensor:
        return self.scores(self.backbone(self.inputs(images)))

    def batches(self, count: int, passes: int = 1) -> list[slice]:
        """`count` items of `passes` images each, in batches of about the backbone's size."""
        size = max(1, self.backbone.batch_size(self.geometry.canvas) // passes)
        parts = -(-count // size)
        if self.backbone.device.type == "cpu" and 2 * count > size:
            # As many for each lane, so that neither ends up waiting.
            parts = min(count, LANES * max(1, round(count / (LANES * size))))
        return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]

    def over(self, batches: Sequence[A], work: Callable[[A], B]) -> Iterator[tuple[A, B]]:
        """Each batch with its result, in order. `work` may run in another thread."""
        # A random patch must draw its places in order, for the seed to decide them.
        in_turn = self.backbone.device.type != "cpu" or self.geometry.form == "random_patch"
        each = map(work, batches) if in_turn or len(batches) < LANES else in_lanes(work, batches)
        return zip(batches, each, strict=True)

    @torch.no_grad()
    def classify(self, images: NDArray[np.uint8] | Sequence[Image]) -> list[str]:
        """Labels for decoded RGB images, or for an array of those that are already fitted."""

        def best(rows: slice) -> Tensor:
            batch = images[rows]
            if not isinstance(batch, np.ndarray):
                side, crop = self.geometry.image_side, self.geometry.crop
                batch = np.stack([fit(image, side, crop=crop) for image in batch])
            return torch.argmax(self(batch), 1)

        found = self.over(self.batches(len(images)), best)
        return [self.classes[label] for _, labels in found for label in labels.tolist()]
