"""Imports a linear head as a prompt with an all-zero form. Its width tells what it reads."""

import re
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.backbones.sources.renaming import in_timm_names
from wvprompt.errors import InvalidInputError, UnrecordedError
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import MappingName, PromptFile
from wvprompt.formats.recipe import RANK
from wvprompt.prompting.importing.answers import Answers, is_stock, require_shapes
from wvprompt.prompting.importing.reading import BIAS, read
from wvprompt.prompting.prompt import make_file

_HINT = "such as dinov2, facebook/dinov2-small, rn50, or a folder"
ONE_AGAINST_ONE = (
    "Each of its rows seems to set one class against one other, as those of scikit-learn's SVC do, "
    "and their vote is no linear head. Fit a LinearSVC or a LogisticRegression in its place."
)
# Transformers saves these with a model, and its classifier does not read them.
_UNUSED = re.compile(r"pooler\.|embeddings\.mask_token")


class _Features(NamedTuple):
    """Where a head's features lie among the backbone's outputs."""

    meaning: str
    width: int
    start: int = 0
    own_pooling: bool = False


def convert(tensors: dict[str, Tensor], answers: Answers) -> PromptFile:
    answers.refuse("not a checkpoint of VPT", "head")
    tensors = _learned(tensors)
    if len(tensors) > 2:
        # Its classes are not asked for yet, since the backbone's own files may hold them.
        model = Backbone.load(answers.backbone) if answers.backbone else answers.model(_HINT, None)
        tensors, recorded = _without_backbone(tensors, model)
        answers = answers.with_recorded(recorded)
    weight, bias = linear_layer(tensors, answers)
    if (named := len(answers.classes)) > 3 and len(weight) == named * (named - 1) // 2:
        raise InvalidInputError(f"It has {len(weight)} rows for {named} classes. {ONE_AGAINST_ONE}")
    questions = {}
    if "" in tensors and answers.bias is None:
        questions["bias"] = "a file that holds its bias, such as `intercept_`, or else `none`"
    count = None if bias is None and not answers.classes else len(weight)
    model = answers.model(_HINT, count, **questions)
    features = _choose_features(model, weight.shape[1], answers.features)
    shape = answers.colours(model.colours_known) | answers.sizing(model)
    if model.transformer:
        own = _offered(model)[features].own_pooling
        geometry = Geometry(form="lora", rank=RANK, frame=1, own_pooling=own, **shape)
    else:
        geometry = Geometry(frame=round(shape["canvas"] * 30 / 224), **shape)
    kind, tensors = mapping_of(model.as_in(geometry), features, weight, bias)
    return make_file(model, answers.classes, geometry, kind, tensors)


def linear_layer(tensors: dict[str, Tensor], answers: Answers) -> tuple[Tensor, Tensor | None]:
    """The weight, with a row for each class, and the bias."""
    tensors = _learned(tensors)
    biases = [tensor for name, tensor in tensors.items() if BIAS.fullmatch(name)]
    weights = [tensor for name, tensor in tensors.items() if not BIAS.fullmatch(name)]
    if len(weights) != 1 or len(biases) > 1:
        raise _not_one_layer(tensors)
    if answers.bias not in (None, "none"):
        if biases:
            raise InvalidInputError("The head has a bias of its own, so leave out: bias.")
        biases = list(read(str(answers.bias))[0].values())
        require_shapes(len(biases) == 1)
    weight, bias = torch.atleast_2d(weights[0].float()), biases[0].float() if biases else None
    require_shapes(weight.numel() > 0 and weight.numel() == len(weight) * weight.shape[1])
    weight, named = weight.flatten(1), len(answers.classes)
    counts = {bias.numel()} if bias is not None and bias.ndim else {named, 1 if named == 2 else 0}
    if len(weight) not in counts and weight.shape[1] in counts:
        weight = weight.T  # Keras and JAX have a column for each class.
    if bias is not None:
        require_shapes(bias.ndim == 0 or bias.numel() == len(weight))
        bias = bias.flatten().expand(len(weight))
    if len(weight) > 1:
        return weight, bias
    # A single row is a binary classifier: the second class wins where its score is above zero.
    halves = torch.tensor([-0.5, 0.5])
    return halves[:, None] * weight, None if bias is None else halves * bias


def mapping_of(
    model: Backbone, features: str, weight: Tensor, bias: Tensor | None
) -> tuple[MappingName, dict[str, Tensor]]:
    """The head as a mapping, with zeros for those outputs of the backbone that it ignores."""
    place, pooled = _offered(model)[features], features != "logits"
    after = model.outputs(pooled) - place.start - place.width
    return "head" if pooled else "linear", {
        "weight": F.pad(weight, (place.start, after)),
        "bias": torch.zeros(len(weight)) if bias is None else bias,
    }


def pools_by_itself(model: Backbone) -> bool:
    """Whether a transformer's own classifier reads anything other than the plain class token."""
    return model.model.global_pool != "token" or not isinstance(model.model.fc_norm, nn.Identity)


def _learned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop the counters and scores that training scripts save beside a head."""
    return {
        name: tensor
        for name, tensor in tensors.items()
        if BIAS.fullmatch(name) or (tensor.ndim and tensor.is_floating_point())
    }


def _without_backbone(
    tensors: dict[str, Tensor], model: Backbone
) -> tuple[dict[str, Tensor], list[str]]:
    """Extract the head from a whole model's state dict, by dropping the backbone's own tensors.

    If the head is the backbone's own classifier, the class names in its files are returned too.
    """
    net = pretrained(model.name)
    stock = net.state_dict()
    if model.transformer and any("embeddings." in name for name in tensors):
        tensors = {n: t for n, t in in_timm_names(tensors).items() if not _UNUSED.match(n)}
    classifier = net.get_classifier() if hasattr(net, "get_classifier") else None  # type: ignore[operator]
    last = [f"{name}." for name, part in net.named_modules() if part is classifier]

    changed, in_classifier = {}, {}
    for name, tensor in tensors.items():
        # A training script may have put the model under a prefix of one or two parts.
        endings = [name.split(".", cuts)[-1] for cuts in range(3)]
        if not any(is_stock(tensor, stock.get(ending)) for ending in endings):
            changed[name] = tensor
        if any(ending.startswith(tuple(last)) for ending in endings):
            in_classifier[name] = tensor
    head = in_classifier if changed.keys() <= in_classifier.keys() else changed
    if not head:
        raise InvalidInputError(f"This is {model.name} itself, with no head. Give the head's file.")
    if not any(is_stock(tensor, stock.get(f"{n}weight")) for tensor in head.values() for n in last):
        return head, []
    names = getattr(net, "pretrained_cfg", {}).get("label_names")
    return head, names if isinstance(names, list) else []


def _not_one_layer(tensors: dict[str, Tensor]) -> InvalidInputError:
    names = ", ".join(repr(name[:60]) for name in list(tensors)[:4])
    return InvalidInputError(
        "This checkpoint is not from visual_prompting, ILM-VP, BayesianLM or VPT, and is not one "
        f"linear layer. Beside any weights that are the backbone's own, it holds {len(tensors)} "
        f"tensors{names and f', such as {names}'}. A head is one weight and its bias: fold any "
        "scaler or batch norm into them. For a model whose other weights were trained too, or for "
        "an adapter, use `wvprompt protect`."
    )


def _offered(model: Backbone) -> dict[str, _Features]:
    """The features that a head can read, as `Backbone.forward` gives them."""
    net, transformer = model.model, model.transformer
    logits = {"logits": _Features("the model's logits, or CLIP's projection", model.classes)}
    classifier = logits if getattr(net, "num_classes", True) else {}
    if not transformer:
        return {"pooled": _Features("the pooled features", model.width)} | classifier
    width, offered = transformer.width, {}
    if pools_by_itself(model):
        offered["pooled"] = _Features("what the model pools", width, own_pooling=True)
    if net.has_class_token:
        offered["class"] = _Features("the class token", width)
        offered["class+mean"] = _Features(
            "the class token and then the mean patch token", 2 * width
        )
    offered["mean"] = _Features("the mean patch token", width, width * net.has_class_token)
    return offered | classifier


def _choose_features(model: Backbone, width: int, given: str | None) -> str:
    """Which of the backbone's features a head of this `width` reads."""
    offered = _offered(model)
    fitting = [name for name, place in offered.items() if place.width == width]
    if not fitting:
        gives = "; ".join(f"{each.width} as {each.meaning}" for each in offered.values())
        raise InvalidInputError(f"The head reads {width} features, and {model.name} gives {gives}.")
    if given in fitting:
        return str(given)
    # The first offered is the model's default feature, and its output if it has no classifier.
    usual = next(iter(offered))
    if usual in fitting and given in ("pooled", "logits") and given not in offered:
        return usual
    if given is None and (len(fitting) == 1 or "logits" not in fitting):
        return fitting[0]
    choices = " or ".join(f"`{name}` for {offered[name].meaning}" for name in fitting)
    raise UnrecordedError({"features": f"which {width} features it reads: {choices}"})
