import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.backbones.winograd import Winograd

SIDES, CHANNELS, EITHER = st.integers(1, 40), st.sampled_from([16, 48]), st.booleans()


def images(count, channels, height, width):
    return torch.randn(count, height, width, channels).permute(0, 3, 1, 2)


@given(st.integers(1, 9), CHANNELS, CHANNELS, SIDES, SIDES, EITHER, EITHER, EITHER)
def test_it_is_a_convolution_at_any_size(count, ins, outs, height, width, biased, added, relu):
    torch.manual_seed(0)
    inputs, weight = images(count, ins, height, width), torch.randn(outs, ins, 3, 3) / ins**0.5
    bias = torch.randn(outs) if biased else None
    add = images(count, outs, height, width) if added else None
    expected = F.conv2d(inputs, weight, bias, padding=1) + (add if added else 0)
    outputs = Winograd(weight, bias)(inputs, add, relu)
    assert torch.allclose(outputs, expected.relu() if relu else expected, atol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "add"),
    [
        (images(2, 32, 8, 8), None),
        (images(2, 16, 8, 8), images(2, 16, 8, 7)),
        (images(2, 16, 8, 8).bfloat16(), None),
        (images(2, 16, 8, 8).contiguous(), None),
        (images(2, 16, 8, 8), images(1, 16, 1, 1).expand(2, 16, 8, 8)),
    ],
)
def test_an_array_that_the_compiled_loops_would_overrun_is_refused(inputs, add):
    with pytest.raises(ValueError, match=r"do not fit|contiguous fp32"):
        Winograd(torch.ones(16, 16, 3, 3), None)(inputs, add)


def test_channels_that_do_not_fill_a_vector_are_refused():
    with pytest.raises(ValueError, match="multiples of 16"):
        Winograd(torch.ones(16, 24, 3, 3), None)


def test_a_resnet_keeps_its_logits_and_its_gradient():
    torch.manual_seed(0)
    inputs = torch.randn(16, 3, 96, 96, requires_grad=True)
    ours = Backbone("rn18", torch.device("cpu"), torch.float32)(inputs)
    stock = pretrained("rn18")(inputs)
    assert torch.allclose(ours, stock, atol=1e-3)
    slopes = [torch.autograd.grad(logits[:, 0].sum(), inputs)[0] for logits in (ours, stock)]
    assert F.cosine_similarity(*(slope.flatten() for slope in slopes), dim=0) > 0.9999
