"""The facts that a checkpoint does not record, which its owner must give as options."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.errors import InvalidInputError, UnrecordedError
from wvprompt.prompting.importing.reading import Pickled

Patch = Literal["fixed", "random"]
Border = Literal["sigmoid", "added"]
Restrict = Literal["nobias", "sigmoid"]
Features = Literal["logits", "pooled", "class", "mean", "class+mean"]
# `trim` is Resize(256) and then CenterCrop(224), at any canvas.
Fitting = Literal["squash", "crop", "trim", "pad"]

_LARGEST_CANVAS = 512
_BACKBONE = "the model that it was trained on ({})"
_CLASSES = "the names of its {}classes, in the order of their indices"
_PICKLED = (
    "its classes' names, {order}. The file holds them as pickled objects, which could run code and "
    "are not loaded. Better, save them again as `{key}.astype(str)`"
)
_COLOURS = (
    "the {} that its images were normalised with, as in 0.5,0.5,0.5 for pixels in 0..1. The "
    "backbone's folder has no image processor to tell. You may save yours there instead"
)


@dataclass(frozen=True)
class Answers:
    """The options that the owner gave. One that is missing raises `UnrecordedError` if needed."""

    backbone: str | None
    classes: list[str]
    patch: Patch | None = None
    border: Border | None = None
    restrict: Restrict | None = None
    features: Features | None = None
    canvas: int | None = None
    fit: Fitting | None = None
    bias: str | Path | None = None
    head: str | Path | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def with_recorded(self, classes: list[str] | Pickled) -> Self:
        """Fill in the class names that the file records. Those that were given must agree."""
        if isinstance(classes, Pickled):
            ordered = classes.key == "classes_"
            if self.classes and (not ordered or self.classes == sorted(self.classes)):
                return self
            order = "sorted, as scikit-learn has them" if ordered else "in their exact order"
            raise UnrecordedError({"classes": _PICKLED.format(order=order, key=classes.key)})
        if classes and classes != self.classes and sorted(classes) == sorted(self.classes):
            raise InvalidInputError(
                "The checkpoint lists these classes in another order. Leave out `classes`."
            )
        return replace(self, classes=self.classes or classes)

    def model(self, hint: str, count: int | None, **more: str) -> Backbone:
        """Load the backbone, or raise any open questions. `more` are the caller's own questions."""
        questions = self.about_classes(count) | more
        if not self.backbone:
            raise UnrecordedError({"backbone": _BACKBONE.format(hint)} | questions)
        if questions:
            raise UnrecordedError(questions)
        return Backbone.load(self.backbone)

    def about_classes(self, count: int | None) -> dict[str, str]:
        """The question that is still open about a checkpoint's `count` classes, if there is one."""
        if not self.classes:
            return {"classes": _CLASSES.format(f"{count} " if count else "")}
        if count not in (None, len(self.classes)):
            raise InvalidInputError(f"The checkpoint has {count} classes, not {len(self.classes)}.")
        return {}

    def refuse(self, kind: str, *names: str) -> None:
        if unused := [name for name in names if getattr(self, name) is not None]:
            raise InvalidInputError(f"This is {kind}, so leave out: {', '.join(unused)}.")

    def sizing(self, model: Backbone, usual_fit: Fitting | None = None) -> dict[str, Any]:
        """A geometry's canvas and fit: as the owner gave them, or else the backbone's defaults."""
        config = getattr(model.model, "pretrained_cfg", {})
        canvas = config.get("input_size", [model.only_canvas or 224])[-1]
        fit: str = "crop" if config.get("crop_pct", 1) >= 0.95 else "trim"
        if canvas > _LARGEST_CANVAS:  # DINOv2 takes 518 pixels, and its own heads are for 224.
            canvas, fit = 224, "trim"
        elif config.get("crop_mode") == "squash":
            fit = "squash"
        canvas, fit = canvas if self.canvas is None else self.canvas, self.fit or usual_fit or fit
        if fit not in get_args(Fitting):
            raise InvalidInputError(f"`fit` must be one of {', '.join(get_args(Fitting))}.")
        if not (self.canvas and self.fit):
            warnings.warn(
                f"The checkpoint does not record how its images were sized. It gets a `canvas` of "
                f"{canvas} and the `fit` {fit}: give others if it was trained with them.",
                stacklevel=4,
            )
        return {"canvas": canvas} | ({"crop": True} if fit == "trim" else {"fit": fit})

    def colours(self, recorded: bool) -> dict[str, Any]:
        """A geometry's mean and std, if the owner gave them. One number serves all channels."""
        given = {"mean": self.mean, "std": self.std}
        lacking = [name for name, values in given.items() if values is None]
        if lacking and not recorded:
            raise UnrecordedError({name: _COLOURS.format(name) for name in lacking})
        if len(lacking) == 1:
            raise InvalidInputError("Give `mean` and `std` together.")
        both = [
            [*each] * (3 if len(each) == 1 else 1) for each in given.values() if each is not None
        ]
        if any(value > 2 for each in both for value in each):
            raise InvalidInputError("`mean` and `std` are for pixels in 0..1. Divide them by 255.")
        return {"colours": both or None}


def require_shapes(shapes_fit: bool) -> None:
    if not shapes_fit:
        raise InvalidInputError("The checkpoint's tensors do not have the shapes of a prompt.")


def is_stock(saved: Tensor, stock: Tensor | None) -> bool:
    """Whether `saved` equals the backbone's `stock` tensor, perhaps at half precision."""
    if stock is None or saved.shape != stock.shape:
        return False
    return torch.allclose(saved.float(), stock.to(saved.dtype).float(), rtol=0, atol=1e-6)
