import copy
from contextvars import copy_context

import pytest
import timm
import torch
from torch.nn import functional as F

from wvprompt.backbones import frozen
from wvprompt.backbones.blocks import FusedBlock
from wvprompt.backbones.onednn import Direct
from wvprompt.backbones.relu import SMOOTH_GRADIENTS

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def logits_and_slope(model, inputs, smooth):
    SMOOTH_GRADIENTS.set(smooth)
    logits = model(inputs)
    return logits, torch.autograd.grad(logits[:, 0].sum(), inputs)[0]


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("name", "fused"),
    [("resnet18", 8), ("resnet26", 8), ("resnet18d", 5), ("seresnet18", 0), ("resnext50_32x4d", 0)],
)
def test_packing_changes_neither_the_logits_nor_the_gradient(name, fused, smooth):
    torch.manual_seed(0)
    model = timm.create_model(name, zero_init_last=False).eval()
    frozen.fold_batch_norm(model)
    frozen.switch_relus(model.requires_grad_(False))
    packed = copy.deepcopy(model)
    frozen.pack(packed)
    assert sum(isinstance(part, FusedBlock) for part in packed.modules()) == fused

    inputs = torch.randn(3, 3, 69, 69, requires_grad=True)
    ours, plain = (copy_context().run(logits_and_slope, m, inputs, smooth) for m in (packed, model))
    for mine, theirs, allowed in zip(ours, plain, (1e-4, 1e-2), strict=True):
        assert (mine - theirs).norm() < allowed * theirs.norm()


def test_weights_are_laid_out_once_for_each_shape():
    torch.manual_seed(0)
    weight, asked = torch.randn(64, 64, 1, 1), []
    convolve = Direct(lambda: asked.append(1) or weight, None, 0, 1)
    for side in (4, 7, 4, 7):
        inputs = torch.randn(2, side, side, 64).permute(0, 3, 1, 2)
        assert torch.allclose(convolve(inputs), F.conv2d(inputs, weight), atol=1e-4)
    assert len(asked) == 2
