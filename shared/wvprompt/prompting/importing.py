"""Prompt files from the checkpoints of visual_prompting, ILM-VP and BayesianLM."""

import pickle
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ValidationError
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.errors import InvalidInputError, explain
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import Header, MappingName, PromptFile

Patch = Literal["fixed", "random"]

# All three projects normalise with these, whatever the backbone.
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
_PATCH_CANVAS = 224
_PADS = ("pad_up", "pad_down", "pad_left", "pad_right")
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
) -> PromptFile:
    """A prompt that gives the labels that the checkpoint's own project would."""
    state, mapping = _read(Path(path))
    count = None if mapping is None else mapping.shape[-1]
    questions = _questions(state, count, backbone, classes, patch)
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
            geometry, overlay = _from_program(state["program"], state["mask"])
        elif "patch" in state:
            geometry, overlay = _from_patch(state["patch"], patch)
        else:
            geometry, overlay = _from_pads(*(state[name] for name in _PADS))
        kind, tensors = _from_mapping(mapping, len(classes))
        header = Header(
            backbone=model.name,
            backbone_digest=model.digest,
            classes=list(classes),
            geometry=geometry,
            mapping=kind,
        )
    except ValidationError as error:
        raise InvalidInputError(f"The checkpoint cannot be a prompt: {explain(error)}") from error
    tensors["pixels"] = overlay.float().flatten(1).T[geometry.places()]
    file = PromptFile(header, {name: t.contiguous().numpy() for name, t in tensors.items()})
    model.check(file)
    return file


def _read(path: Path) -> tuple[dict[str, Tensor], Tensor | None]:
    """The prompt's tensors, and the mapping if one was saved."""
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise InvalidInputError(
            "This is not a checkpoint of plain tensors. Any other pickle could run code, "
            "so it is not loaded."
        ) from error
    top = _tensors(saved)
    mapping = top.get("mapping_sequence", top.get("mapping_matrix"))
    if isinstance(saved, Mapping):
        state = _tensors(saved.get("visual_prompt_dict"))
        if state.keys() == {"program", "mask"} and mapping is not None and mapping.ndim in (1, 2):
            return state, mapping
        state = _tensors(saved.get("state_dict"))
        if state.keys() in ({"patch"}, set(_PADS)):
            return state, None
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
        questions["backbone"] = f"the weights that it was trained on (usually {usual})"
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


def _from_program(program: Tensor, mask: Tensor) -> tuple[Geometry, Tensor]:
    _expect(program.ndim == 3 and program.shape == mask.shape == (3, *[program.shape[2]] * 2))
    canvas = program.shape[2]
    whole = Geometry(canvas=canvas, frame=(canvas + 1) // 2)
    if mask.eq(1).all():  # added to the normalised image as it is
        return whole, program
    hole = int(mask[0, canvas // 2].eq(0).sum())
    geometry = Geometry(form="inset", canvas=canvas, frame=(canvas - hole) // 2)
    if not mask.eq(torch.from_numpy(geometry.blocks() > 0)).all():
        raise InvalidInputError("The checkpoint's mask is not an even border around a square.")
    # There the border is drawn in 0..1 and then normalised. Here pixels are held normalised.
    return geometry, (program.float().sigmoid() - _MEAN) / _STD


def _from_mapping(mapping: Tensor | None, count: int) -> tuple[MappingName, dict[str, Tensor]]:
    if mapping is None:
        return "rlm", {"sources": torch.arange(count)}
    if mapping.ndim == 1:  # how the sources were chosen is not recorded, and changes no label
        return "ilm", {"sources": mapping.long()}
    return "blm", {"weight": mapping.float().T, "bias": torch.zeros(count)}


def _expect(shapes_fit: bool) -> None:
    if not shapes_fit:
        raise InvalidInputError("The checkpoint's tensors do not have the shapes of a prompt.")
