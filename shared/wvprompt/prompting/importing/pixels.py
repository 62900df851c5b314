"""The pixel prompts of visual_prompting, ILM-VP and BayesianLM."""

from typing import get_args

import torch
from torch import Tensor

from wvprompt.errors import InvalidInputError
from wvprompt.formats.geometry import IMAGENET_COLOURS, Geometry
from wvprompt.formats.prompt_file import MappingName, PromptFile
from wvprompt.forms.pixels import PixelForm
from wvprompt.prompting.importing.answers import Answers, Border, Patch, Restrict, require_shapes
from wvprompt.prompting.importing.reading import under
from wvprompt.prompting.prompt import make_file

# All three projects normalise with these, whatever the backbone.
_MEAN, _STD = torch.tensor(IMAGENET_COLOURS).view(2, 3, 1, 1)
_PATCH_CANVAS = 224
_PADS = ("pad_up", "pad_down", "pad_left", "pad_right")
_LAYER = "linear.weight"
# The kind of border that those projects use, by the side of the mask's hole.
_USUAL_BORDERS: dict[int, Border] = {0: "added", 32: "sigmoid", 128: "sigmoid"}
_CLIP_HOLE = 164


def convert(tensors: dict[str, Tensor], answers: Answers) -> PromptFile | None:
    if (parts := _parts(tensors)) is None:
        return None
    state, mapping = parts
    answers.refuse("a prompt of pixels", "features", "canvas", "fit", "bias", "head", "mean", "std")
    count = next((t.shape[0 if name == _LAYER else -1] for name, t in mapping.items()), None)
    questions, border = {}, answers.border
    if "patch" in state and answers.patch not in get_args(Patch):
        questions["patch"] = "whether the patch was `fixed` or `random`"
    if "mask" in state and border not in get_args(Border):
        border = _usual_border(state["mask"])
        if border is None:
            questions["border"] = "whether its border was drawn through a `sigmoid`, or `added`"
    if mapping.keys() == {_LAYER} and answers.restrict not in get_args(Restrict):
        questions["restrict"] = "whether it was trained with --restrict `nobias` or `sigmoid`"
    usual = "resnet18.tv_in1k, or resnet50.tv2_in1k for ILM-VP" if count else "resnet50.tv_in1k"
    model = answers.model(f"usually {usual}; never CLIP", count, **questions)

    if not getattr(model.model, "num_classes", True):
        raise InvalidInputError(f"The checkpoint maps a classifier, and {model.name} has none.")
    if not (torch.allclose(model.mean.cpu(), _MEAN) and torch.allclose(model.std.cpu(), _STD)):
        raise InvalidInputError(
            f"The checkpoint was trained with ImageNet's normalisation, and {model.name} is "
            "served with another, so its labels would change."
        )
    if "program" in state:
        geometry, overlay = _from_program(state["program"], state["mask"], border)
    elif "patch" in state:
        geometry, overlay = _from_patch(state["patch"], answers.patch)
    else:
        geometry, overlay = _from_pads(*(state[name] for name in _PADS))
    kind, learned = _from_mapping(mapping, len(answers.classes), answers.restrict)
    learned["pixels"] = overlay.float().permute(1, 2, 0)[_covered(geometry)]
    return make_file(model, answers.classes, geometry, kind, learned)


def _parts(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]] | None:
    """The prompt's tensors, and those of the mapping if one was saved."""
    state = under("visual_prompt_dict.", tensors)
    if state.keys() == {"program", "mask"} and state["mask"].ndim == 3:
        matrix = tensors.get("mapping_sequence", tensors.get("mapping_matrix"))
        if matrix is not None and matrix.ndim in (1, 2):
            return state, {"matrix": matrix}
        layer = under("mapping_matrix.", tensors)
        if _LAYER in layer and all(t.ndim for t in layer.values()):
            require_shapes(layer[_LAYER].ndim == 2)
            return state, layer
    state = under("state_dict.", tensors)
    return (state, {}) if state.keys() in ({"patch"}, set(_PADS)) else None


def _from_pads(up: Tensor, down: Tensor, left: Tensor, right: Tensor) -> tuple[Geometry, Tensor]:
    require_shapes(up.ndim == 4)
    frame, canvas = up.shape[2:]
    geometry = Geometry(canvas=canvas, frame=frame, crop=True)
    require_shapes(up.shape == down.shape == (1, 3, frame, canvas))
    require_shapes(left.shape == right.shape == (1, 3, canvas - 2 * frame, frame))
    overlay = torch.zeros(3, canvas, canvas)
    overlay[:, :frame], overlay[:, -frame:] = up[0], down[0]
    overlay[:, frame:-frame, :frame], overlay[:, frame:-frame, -frame:] = left[0], right[0]
    return geometry, overlay


def _from_patch(pixels: Tensor, patch: Patch | None) -> tuple[Geometry, Tensor]:
    require_shapes(pixels.ndim == 4 and pixels.shape[:3] == (1, 3, pixels.shape[3]))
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
    require_shapes(mask.numel() > 0)
    return int(mask[0, mask.shape[1] // 2].eq(0).sum())


def _usual_border(mask: Tensor) -> Border | None:
    """Guess the kind of border from its size, since both kinds save the same tensors."""
    if (hole := _hole(mask)) == _CLIP_HOLE:
        raise InvalidInputError(
            "A border of 30 pixels is what the CLIP scripts save. Their classes are text "
            "embeddings that the checkpoint does not hold, so it cannot be imported. If you "
            "trained it on a classifier, give `border` as `added` or `sigmoid`."
        )
    return _USUAL_BORDERS.get(hole)


def _from_program(program: Tensor, mask: Tensor, border: Border | None) -> tuple[Geometry, Tensor]:
    require_shapes(program.ndim == 3)
    canvas = program.shape[2]
    require_shapes(program.shape == mask.shape == (3, canvas, canvas))
    form = "frame" if border == "added" else "inset"
    geometry = Geometry(form=form, canvas=canvas, frame=(canvas - _hole(mask) + 1) // 2)
    if not mask.eq(_covered(geometry)).all():
        raise InvalidInputError("The checkpoint's mask is not an even border around a square.")
    # Those projects normalise after they draw the sigmoid. Our pixels are stored normalised.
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
    if saved["matrix"].ndim == 1:  # ILM, FLM and RLM all label in the same way
        return "ilm", {"sources": saved["matrix"].long()}
    return "blm", {"weight": saved["matrix"].float().T, "bias": torch.zeros(count)}
