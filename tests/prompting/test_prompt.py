from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.factories import random_prompt
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_names import resolve
from wvprompt.prompting.prompt import Prompt


@pytest.mark.parametrize("name", ["rn18", "rn50"])
@pytest.mark.parametrize("side", [64, 57])
def test_the_rewritten_resnet_has_the_stock_logits_and_gradient(name, side):
    torch.manual_seed(0)
    inputs, mix = torch.randn(2, 3, side, side, requires_grad=True), torch.randn(1000)
    ours, stock = (
        Backbone(name, torch.device("cpu"), torch.float32)(inputs),
        pretrained(name)(inputs),
    )
    assert torch.allclose(ours, stock, atol=1e-3)
    mine, theirs = (torch.autograd.grad((out @ mix).sum(), inputs)[0] for out in (ours, stock))
    assert (mine - theirs).norm() < 0.01 * theirs.norm()


def test_a_prompt_is_added_after_the_backbones_own_normalisation():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    with pytest.raises(InvalidInputError, match="only a canvas of 224"):
        Prompt(random_prompt(backbone=name))
    file = random_prompt(backbone=name, canvas=224, frame=30)
    model, images = pretrained(name), torch.rand(2, 3, 224, 224)
    assert model.pretrained_cfg["mean"] == (0.5, 0.5, 0.5)
    logits = model((images - 0.5) / 0.5 + torch.tensor(file.overlay()).permute(2, 0, 1))
    assert torch.allclose(Prompt(file)(images).cpu(), logits[:, file.tensors["sources"]], atol=0.2)


@pytest.mark.parametrize(
    ("form", "covered"), [("frame", 448), ("inset", 448), ("fixed_patch", 16), ("random_patch", 16)]
)
def test_each_form_changes_only_its_own_places(form, covered):
    prompt, images = Prompt(random_prompt(form=form)), torch.rand(1, 3, 32, 32)
    bare = prompt.inputs(images, torch.zeros_like(prompt.pixels))
    changed = [(prompt.inputs(images) != bare).any(1) for _ in range(8)]
    assert {int(mask.sum()) for mask in changed} == {covered}
    assert all(mask.equal(changed[0]) for mask in changed) == (form != "random_patch")


def test_training_enlarges_small_images_as_serving_does():
    small = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    served = np.asarray(Image.fromarray(small).resize((32, 32), Image.Resampling.BILINEAR))
    prompt = Prompt(random_prompt())
    assert (prompt.fitted(small[None]) - prompt.fitted(served[None])).abs().max() < 1.1 / 255


def test_only_the_prompt_has_parameters():
    assert Prompt(random_prompt(mapping="linear")).tensors().keys() == {"pixels", "weight", "bias"}


def test_a_prompt_for_other_weights_is_refused():
    file = random_prompt()
    header = file.header.model_copy(update={"backbone_digest": "sha256:" + "0" * 64})
    with pytest.raises(InvalidInputError, match="other weights"):
        Prompt(replace(file, header=header))


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:/tmp", "../x", ""])
def test_a_backbone_is_never_a_place(name):
    with pytest.raises(InvalidInputError):
        resolve(name)
