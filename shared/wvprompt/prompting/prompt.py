"""A prompt on its backbone, as a torch module."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.whole import backbone_for
from wvprompt.errors import InvalidInputError
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import Header, MappingName, PromptFile
from wvprompt.prompting import batching, pictures, resizing
from wvprompt.prompting.mappings import MAPPINGS
from wvprompt.prompting.pictures import Picture, Pictures

Images = NDArray[np.uint8] | Tensor
T = TypeVar("T")


class Prompt(nn.Module):
    """A prompt and its frozen backbone, which give a score for each of `classes`.

    It takes floats in 0..1 as [n, 3, height, width], or uint8 as [n, height, width, 3]. Its
    parameters are the prompt's alone.
    """

    def __init__(self, file: PromptFile, backbone: Backbone | None = None) -> None:
        super().__init__()
        backbone = backbone or backbone_for(file.header.backbone, file.header.geometry)
        backbone.check(file)
        self.backbone = backbone.as_in(file.header.geometry)
        self.header, self.classes = file.header, file.header.classes
        self.geometry, self.pooled = file.header.geometry, file.header.pooled
        self.form, self.mapping = self.geometry.make_form(), MAPPINGS[file.header.mapping]
        fixed = {"sources", *self.form.shapes()} - {*self.form.trained()}
        for name, array in file.tensors.items():
            tensor = torch.tensor(array, device=self.backbone.device)
            self.register_parameter(name, nn.Parameter(tensor, name not in fixed))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        file = PromptFile.from_bytes(Path(path).read_bytes())
        return cls(file, backbone_for(file.header.backbone, file.header.geometry).unshared())

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters(recurse=False))

    def form_tensors(self) -> dict[str, Tensor]:
        """The form's tensors that training changes."""
        return {name: self.get_parameter(name) for name in self.form.trained()}

    def file(self) -> PromptFile:
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors().items()}
        return PromptFile(self.header, arrays)

    def assign(self, tensors: Mapping[str, Tensor | NDArray[Any]]) -> None:
        for name, tensor in tensors.items():
            value = tensor if isinstance(tensor, Tensor) else torch.tensor(tensor)
            self.get_parameter(name).detach().copy_(value)

    def inputs(
        self,
        images: Images,
        tensors: Mapping[str, Tensor] | None = None,
        random: np.random.Generator | None = None,
    ) -> Tensor:
        """The backbone's input, for images that are already fitted. See `Form.apply`."""
        floats = resizing.as_floats(images, self.backbone.device)
        normalised = self.backbone.normalised(floats, self.geometry.normalisation)
        return self.form.apply(normalised, tensors or self.tensors(), random)

    def deep(self, tensors: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """The tensors that act inside the backbone's layers. A pixel form has none."""
        tensors = {**self.tensors(), **(tensors or {})}
        return {name: tensors[name] for name in self.form.shapes()} if self.form.deep else {}

    def outputs(self, images: Images) -> Tensor:
        """What the mapping reads, in fp32, for images that are already fitted."""
        outputs: Tensor = self.backbone(self.inputs(images), self.deep(), self.pooled)
        return outputs

    def logits(
        self,
        images: Images,
        tensors: Mapping[str, Tensor] | None = None,
        random: np.random.Generator | None = None,
    ) -> Tensor:
        """`outputs`, in the fast arithmetic that training uses."""
        inputs = self.inputs(images, tensors, random)
        return self.backbone.approximate(inputs, self.deep(tensors), self.pooled)

    def scores(self, logits: Tensor, tensors: Mapping[str, Tensor] | None = None) -> Tensor:
        return self.mapping.scores(logits, tensors or self.tensors())

    def forward(self, images: Images) -> Tensor:
        """Score images. uint8 of the fitted size, as from `geometry.prepare`, is not resized."""
        side = self.geometry.image_side
        if images.dtype not in (np.uint8, torch.uint8) or images.shape[1:3] != (side, side):
            floats = resizing.as_floats(images, self.backbone.device)
            images = resizing.fit_floats(floats, self.geometry)
        return self.scores(self.outputs(images))

    def batches(self, count: int, passes: int = 1, side: int = 0) -> list[slice]:
        """Split `count` items, of `passes` images each, into batches that suit the backbone."""
        canvas = side if side and self.form.deep else self.geometry.canvas
        size = max(1, self.backbone.batch_size(canvas, self.deep()) // passes)
        return batching.cut(count, size, in_pairs=self.backbone.on_processor)

    def over_batches(
        self, count: int, work: Callable[[slice], T], passes: int = 1, side: int = 0
    ) -> Iterator[tuple[slice, T]]:
        """Run `work` on each batch, perhaps in another thread. Yields (batch, result) in order."""
        parts = self.batches(count, passes, side)
        together = self.backbone.on_processor and len(parts) >= batching.AT_ONCE
        results = batching.in_parallel(work, parts) if together else map(work, parts)
        return zip(parts, results, strict=True)

    @overload
    def classify(self, images: Picture) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, images: Pictures) -> list[str]: ...
    def classify(self, images: Picture | Pictures) -> str | list[str]:
        """The label of one image, or a list for several, as the provider gives them.

        An image is a file's path or bytes, a PIL image, or a uint8 array.
        """
        labels = [self.classes[label] for label in self.scores_of(images).argmax(1).tolist()]
        return labels[0] if pictures.is_single(images) else labels

    @overload
    def top_k(self, images: Picture, k: int) -> dict[str, float]: ...  # type: ignore[overload-overlap]
    @overload
    def top_k(self, images: Pictures, k: int) -> list[dict[str, float]]: ...
    def top_k(self, images: Picture | Pictures, k: int) -> Any:
        """As `classify`, with the probabilities of an image's `k` likeliest classes, in order."""
        scores = self.scores_of(images)
        order = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
        tops = [
            {self.classes[label]: float(chances[label]) for label in labels}
            for labels, chances in zip(order.tolist(), scores.softmax(1), strict=True)
        ]
        return tops[0] if pictures.is_single(images) else tops

    @torch.no_grad()
    def scores_of(self, images: Any) -> Tensor:
        """Score anything that `classify` takes, reading one batch at a time to bound memory."""
        listed = [images] if pictures.is_single(images) else list(images)

        def score(rows: slice) -> Any:
            return self(np.stack([pictures.fitted(each, self.geometry) for each in listed[rows]]))

        found = [scores.cpu() for _, scores in self.over_batches(len(listed), score)]
        return torch.cat(found) if found else torch.empty(0, len(self.classes))


def blank_prompt(classes: list[str], model: str, geometry: Geometry, kind: MappingName) -> Prompt:
    """A new prompt whose form is all zeros, and whose mapping is not yet fitted."""
    backbone, count = backbone_for(model, geometry), len(classes)
    if count > backbone.classes and not MAPPINGS[kind].class_rows:
        raise InvalidInputError(f"{backbone.name} has too few classes to map {count}.")
    mapping = MAPPINGS[kind].blank(count, backbone.as_in(geometry).outputs(kind == "head"))
    return Prompt(make_file(backbone, classes, geometry, kind, mapping), backbone)


def make_file(
    backbone: Backbone,
    classes: list[str],
    geometry: Geometry,
    kind: MappingName,
    tensors: dict[str, Tensor],
) -> PromptFile:
    """A checked prompt file. Any of the form's tensors that `tensors` lacks is zero."""
    header = Header(
        backbone=backbone.name,
        backbone_digest=backbone.digest,
        classes=classes,
        geometry=backbone.sized(geometry),
        mapping=kind,
    )
    shapes = header.geometry.make_form().shapes()
    tensors = {name: torch.zeros(shape) for name, shape in shapes.items()} | tensors
    file = PromptFile(header, {name: t.contiguous().numpy() for name, t in tensors.items()})
    backbone.check(file)
    return file
