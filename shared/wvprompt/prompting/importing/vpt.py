"""The shallow and deep prompts of VPT (github.com/KMnP/vpt), as the form `tokens`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.backbones.sources.renaming import in_timm_names
from wvprompt.errors import InvalidInputError
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.importing.answers import Answers, is_stock, require_shapes
from wvprompt.prompting.importing.heads import linear_layer, mapping_of, pools_by_itself
from wvprompt.prompting.importing.reading import read, under
from wvprompt.prompting.prompt import make_file

_FIRST, _LATER = "prompt_embeddings", "deep_prompt_embeddings"
# The names in prompt_ep*.pth, which VPT's trainer saves after each epoch, with no head.
_EPOCH_NAMES = {"shallow_prompt": _FIRST, "deep_prompt": _LATER}
_HINT = "usually vit_base_patch16_224.orig_in21k"


def convert(tensors: dict[str, Tensor], answers: Answers) -> PromptFile | None:
    if (parts := _parts(tensors)) is None:
        return None
    encoder, head = parts
    unused = "features", "bias", "mean", "std"
    answers.refuse("a checkpoint of VPT", *unused, *(["head"] if head else []))
    if answers.head:
        head = read(answers.head)[0]
    elif not head:
        answers.model(_HINT, None, head="a file with its `model.head.state_dict()`: this has none")
    if any("projection." in name for name in head):
        raise InvalidInputError("The head has hidden layers (MLP_NUM), and ours is linear.")
    weight, bias = linear_layer(head, answers)
    model, tokens = answers.model(_HINT, len(weight)), _tokens(encoder)

    # VPT normalises as for ImageNet, though its backbones were not trained so.
    sizes = {"layers": len(tokens), "tokens": tokens.shape[1], "imagenet_colours": True}
    geometry = model.sized(
        Geometry(form="tokens", frame=1, **sizes, **answers.sizing(model, "trim"))
    )
    _require_backbone(encoder, model)
    if {tokens.shape[2], weight.shape[1]} != {geometry.width} or len(tokens) != geometry.layers:
        raise InvalidInputError(
            f"Its tokens are {tokens.shape[2]} wide at {len(tokens)} layers and its head reads "
            f"{weight.shape[1]} features, which does not fit {model.name}."
        )
    kind, mapping = mapping_of(model, "class", weight, bias)
    return make_file(model, answers.classes, geometry, kind, mapping | {"tokens": tokens})


def _parts(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]] | None:
    """The encoder's tensors and the head's, wherever in the file the model was put."""
    if "shallow_prompt" in tensors:
        encoder = {new: tensors[old] for old, new in _EPOCH_NAMES.items() if old in tensors}
        return encoder, {name: t for name, t in tensors.items() if name not in _EPOCH_NAMES}
    for name in tensors:
        if name.endswith(f"enc.transformer.{_FIRST}"):
            model = under(name.removesuffix(f"enc.transformer.{_FIRST}"), tensors)
            return under("enc.transformer.", model), under("head.", model)
        if name.endswith(f"enc.{_FIRST}"):
            model = under(name.removesuffix(f"enc.{_FIRST}"), tensors)
            if "enc.norm.weight" in model and "enc.cls_token" in model:  # MoCo v3
                return under("enc.", model), under("head.", model)
            raise InvalidInputError(
                "VPT's prompts on MAE and Swin cannot be imported, as their heads read no class "
                "token. One on MoCo v3 can, from the state dict of the whole model."
            )
    return None


def _tokens(encoder: dict[str, Tensor]) -> Tensor:
    layers = [encoder[name].float() for name in (_FIRST, _LATER) if name in encoder]
    require_shapes(layers[0].ndim == 3 and len(layers[0]) == 1 and layers[0].numel() > 0)
    require_shapes(layers[0].shape[1:] == layers[-1].shape[1:])
    tokens = torch.cat(layers)
    if not (projection := under("prompt_proj.", encoder)):
        return tokens
    require_shapes(projection.keys() == {"weight", "bias"})
    weight, bias = projection["weight"].float(), projection["bias"].float()
    require_shapes(bias.ndim == 1 and weight.shape == (len(bias), tokens.shape[2]))
    return F.linear(tokens, weight, bias)


def _require_backbone(encoder: dict[str, Tensor], model: Backbone) -> None:
    if not model.transformer or pools_by_itself(model):
        raise InvalidInputError(f"VPT reads the class token, which {model.name} does not.")
    own = in_timm_names({name: t for name, t in encoder.items() if "prompt_" not in name})
    stock = pretrained(model.name).state_dict() if own else {}
    if other := [name for name, tensor in own.items() if not is_stock(tensor, stock.get(name))]:
        raise InvalidInputError(
            f"The checkpoint's backbone is not {model.name}: {len(other)} of its tensors differ, "
            f"such as {other[0][:60]!r}. Name the weights that it was trained on ({_HINT}). "
            "If training changed them, or resized their positions, it cannot be a prompt."
        )
