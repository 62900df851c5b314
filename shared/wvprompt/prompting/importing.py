"""Prompt files from the checkpoints of visual_prompting, ILM-VP and BayesianLM."""

import pickle
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from pydantic import ValidationError
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.errors import InvalidInputError, explain
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import Header, MappingName, PromptFile
from wvprompt.forms.pixels import PixelForm

Patch = Literal["fixed", "random"]
Border = Literal["sigmoid", "added"]
Restrict = Literal["nobias", "sigmoid"]

# All three projects normalise with these, whatever the backbone.
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
_PATCH_CANVAS = 224
_PADS = ("pad_up", "pad_down", "pad_left", "pad_right")
_LAYER = "linear.weight"
# By the side of the mask's hole.
_USUAL_BORDERS: dict[int, Border] = {0: "added", 32: "sigmoid", 128: "sigmoid"}
_CLIP_HOLE = 164
_NUMPY_SCALAR = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")
# What torch.load raises on a file that is damaged, or holds more than tensors.
_UNREADABLE = (
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    struct.error,
)


class UnrecordedError(InvalidInputError):
    """`questions` maps each argument of `import_checkpoint` that is needed to what it means."""

    def __init__(self, questions: dict[str, str]) -> None:
        lines = "".join(f"\n{name}: {question}" for name, question in questions.items())
        super().__init__(f"The checkpoint does not record these, so give them:{lines}")
        self.questions = questions


def import_checkpoint(
    path: str | Path,
    *,
    backbone: str | None = None,
    classes: Sequence[str] | None = None,
    patch: Patch | None = None,
    border: Border | None = None,
    restrict: Restrict | None = None,
) -> PromptFile:
    """A prompt that gives the labels that the checkpoint's own project would."""
    state, mapping = _read(Path(path))
    count = next((t.shape[0 if name == _LAYER else -1] for name, t in mapping.items()), None)
    questions = _questions(state, count, backbone, classes, patch)
    if "mask" in state and border not in get_args(Border):
        border = _usual_border(state["mask"])
        if border is None:
            questions["border"] = "whether its border was drawn through a `sigmoid`, or `added`"
    if mapping.keys() == {_LAYER} and restrict not in get_args(Restrict):
        questions["restrict"] = "whether it was trained with --restrict `nobias` or `sigmoid`"
    if questions or not backbone or not classes:
        raise UnrecordedError(questions)
    if count not in (None, len(classes)):
        raise InvalidInputError(f"The checkpoint has {count} classes, not {len(classes)}.")

    model = Backbone.load(backbone)
    if not (torch.allclose(model.mean.cpu(), _MEAN) and torch.allclose(model.std.cpu(), _STD)):
        raise InvalidInputError(
            f"The checkpoint was trained with ImageNet's normalisation, and {model.name} is "
            "served with another, so its labels would change."
        )
    try:
        if "program" in state:
            geometry, overlay = _from_program(state["program"], state["mask"], border)
        elif "patch" in state:
            geometry, overlay = _from_patch(state["patch"], patch)
        else:
            geometry, overlay = _from_pads(*(state[name] for name in _PADS))
        kind, tensors = _from_mapping(mapping, len(classes), restrict)
        header = Header(
            backbone=model.name,
            backbone_digest=model.digest,
            classes=list(classes),
            geometry=geometry,
            mapping=kind,
        )
    except ValidationError as error:
        raise InvalidInputError(f"The checkpoint cannot be a prompt: {explain(error)}") from error
    tensors["pixels"] = overlay.float().permute(1, 2, 0)[_covered(geometry)]
    file = PromptFile(
        header, {name: t.contiguous().numpy() for name, t in tensors.items()}, "uncoded"
    )
    model.check(file)
    return file


class _Ignored:
    """Stands in for the numpy scalar that an optimiser's rate becomes. It runs no code of numpy."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The prompt's tensors, and those of the mapping if one was saved."""
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY_SCALAR]):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise InvalidInputError(
            "This is not a checkpoint of plain tensors. Any other pickle could run code, "
            "so it is not loaded."
        ) from error
    if isinstance(saved, Mapping):
        state = _tensors(saved.get("visual_prompt_dict"))
        mapping = saved.get("mapping_sequence", saved.get("mapping_matrix"))
        if state.keys() == {"program", "mask"} and state["mask"].ndim == 3:
            if isinstance(mapping, Tensor) and mapping.ndim in (1, 2):
                return state, {"matrix": mapping}
            if _LAYER in (layer := _tensors(mapping)) and all(t.ndim for t in layer.values()):
                _expect(layer[_LAYER].ndim == 2)
                return state, layer
        state = _tensors(saved.get("state_dict"))
        if state.keys() in ({"patch"}, set(_PADS)):
            return state, {}
    raise InvalidInputError("This checkpoint is not from visual_prompting, ILM-VP or BayesianLM.")


def _tensors(saved: Any) -> dict[str, Tensor]:
    items = saved.items() if isinstance(saved, Mapping) else ()
    # DataParallel puts `module.` before each name.
    return {str(k).removeprefix("module."): v.detach() for k, v in items if isinstance(v, Tensor)}


def _questions(
    state: dict[str, Tensor],
    count: int | None,
    backbone: str | None,
    classes: Sequence[str] | None,
    patch: Patch | None,
) -> dict[str, str]:
    questions = {}
    if not backbone:
        usual = "resnet18.tv_in1k, or resnet50.tv2_in1k for ILM-VP" if count else "resnet50.tv_in1k"
        questions["backbone"] = (
            f"the classifier that it was trained on (usually {usual}; never CLIP)"
        )
    if not classes:
        number = f"{count} " if count else ""
        questions["classes"] = f"the names of its {number}classes, in the order of their indices"
    if "patch" in state and patch not in ("fixed", "random"):
        questions["patch"] = "whether the patch was `fixed` or `random`"
    return questions


def _from_pads(up: Tensor, down: Tensor, left: Tensor, right: Tensor) -> tuple[Geometry, Tensor]:
    _expect(up.ndim == 4)
    frame, canvas = up.shape[2:]
    geometry = Geometry(canvas=canvas, frame=frame, crop=True)
    _expect(up.shape == down.shape == (1, 3, frame, canvas))
    _expect(left.shape == right.shape == (1, 3, canvas - 2 * frame, frame))
    overlay = torch.zeros(3, canvas, canvas)
    overlay[:, :frame], overlay[:, -frame:] = up[0], down[0]
    overlay[:, frame:-frame, :frame], overlay[:, frame:-frame, -frame:] = left[0], right[0]
    return geometry, overlay


def _from_patch(pixels: Tensor, patch: Patch | None) -> tuple[Geometry, Tensor]:
    _expect(pixels.ndim == 4 and pixels.shape[:3] == (1, 3, pixels.shape[3]))
    side = pixels.shape[3]
    geometry = Geometry(
        form="random_patch" if patch == "random" else "fixed_patch",
        canvas=_PATCH_CANVAS,
        frame=side,
        crop=True,
    )
    overlay = torch.zeros(3, _PATCH_CANVAS, _PATCH_CANVAS)
    overlay[:, :side, :side] = pixels[0]
    return geometry, overlay


def _hole(mask: Tensor) -> int:
    _expect(mask.numel() > 0)
    return int(mask[0, mask.shape[1] // 2].eq(0).sum())


def _usual_border(mask: Tensor) -> Border | None:
    """Both kinds save the same tensors. Only the projects' own sizes tell them apart."""
    if (hole := _hole(mask)) == _CLIP_HOLE:
        raise InvalidInputError(
            "A border of 30 pixels is what the CLIP scripts save. Their classes are text "
            "embeddings that the checkpoint does not hold, so it cannot be imported. If you "
            "trained it on a classifier, give `border` as `added` or `sigmoid`."
        )
    return _USUAL_BORDERS.get(hole)


def _from_program(program: Tensor, mask: Tensor, border: Border | None) -> tuple[Geometry, Tensor]:
    _expect(program.ndim == 3 and program.shape == mask.shape == (3, *[program.shape[2]] * 2))
    canvas = program.shape[2]
    form = "frame" if border == "added" else "inset"
    geometry = Geometry(form=form, canvas=canvas, frame=(canvas - _hole(mask) + 1) // 2)
    if not mask.eq(_covered(geometry)).all():
        raise InvalidInputError("The checkpoint's mask is not an even border around a square.")
    # There a sigmoid is drawn in 0..1 and then normalised. Here pixels are held normalised.
    return geometry, program if border == "added" else (program.float().sigmoid() - _MEAN) / _STD


def _covered(geometry: Geometry) -> Tensor:
    form = geometry.make_form()
    assert isinstance(form, PixelForm)
    return torch.from_numpy(form.covered())


def _from_mapping(
    saved: dict[str, Tensor], count: int, restrict: Restrict | None
) -> tuple[MappingName, dict[str, Tensor]]:
    if not saved:
        return "rlm", {"sources": torch.arange(count)}
    if _LAYER in saved:  # BayesianLM's layer may hold a bias, but never adds it
        weight = saved[_LAYER].sigmoid() if restrict == "sigmoid" else saved[_LAYER]
        return "linear", {"weight": weight.float(), "bias": torch.zeros(count)}
    if saved["matrix"].ndim == 1:  # how the sources were chosen changes no label
        return "ilm", {"sources": saved["matrix"].long()}
    return "blm", {"weight": saved["matrix"].float().T, "bias": torch.zeros(count)}


def _expect(shapes_fit: bool) -> None:
    if not shapes_fit:
        raise InvalidInputError("The checkpoint's tensors do not have the shapes of a prompt.")
