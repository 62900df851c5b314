"""The interface of a mapping. It either picks one logit for each class, or weighs them all."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from wvprompt.formats.recipe import Recipe


class Observations:
    """The backbone's outputs for labelled images. A "source" is one of the backbone's classes."""

    def __init__(self, sources: int, classes: int, device: torch.device | None = None) -> None:
        self.counts = torch.zeros(sources, classes, dtype=torch.int64, device=device)
        self.kept: list[tuple[Tensor, Tensor, Tensor]] = []

    def count(self, logits: Tensor, labels: Tensor) -> None:
        """Count each image under its top source class and its label."""
        self.counts.index_put_((logits.argmax(1), labels), torch.ones_like(labels), accumulate=True)

    def keep(self, logits: Tensor, labels: Tensor, weight: float = 1) -> None:
        self.kept.append((logits, labels, torch.full_like(logits[:, 0], weight)))


class LabelMapping(ABC):
    reads_data = True
    # Whether it is fitted again before every epoch, from the previous epoch's counts.
    iterative = False
    # Its parameters that are first fitted to logits, and then trained along with the form's.
    trained: tuple[str, ...] = ()
    # The name of the weight matrix that has a row for each class, if there is one.
    class_rows: str | None = None

    @abstractmethod
    def blank(self, classes: int, sources: int) -> dict[str, Tensor]:
        """Its tensors before any fit."""

    @abstractmethod
    def fit(self, seen: Observations, recipe: Recipe) -> dict[str, Tensor]: ...

    @abstractmethod
    def scores(self, logits: Tensor, tensors: Mapping[str, Tensor]) -> Tensor: ...


class OneToOne(LabelMapping):
    def blank(self, classes: int, sources: int) -> dict[str, Tensor]:
        return {"sources": torch.arange(classes)}

    def scores(self, logits: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
        return logits[:, tensors["sources"]]


class Weighted(LabelMapping):
    class_rows = "weight"

    def blank(self, classes: int, sources: int) -> dict[str, Tensor]:
        return {"weight": torch.zeros(classes, sources), "bias": torch.zeros(classes)}

    def scores(self, logits: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
        """`weight` may have a matrix for each image."""
        weight = tensors["weight"]
        mapped = logits @ weight.T if weight.ndim == 2 else (weight @ logits[..., None])[..., 0]
        return mapped + tensors["bias"]
