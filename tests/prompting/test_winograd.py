import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from wvprompt.prompting.backbone import Backbone, pretrained
from wvprompt.prompting.winograd import Winograd

SIDES = st.integers(1, 40)


@given(count=st.integers(1, 9), height=SIDES, width=SIDES, biased=st.booleans())
def test_it_is_a_convolution_at_any_size(count, height, width, biased):
    torch.manual_seed(0)
    inputs, weight = torch.randn(count, 5, height, width), torch.randn(7, 5, 3, 3)
    bias = torch.randn(7) if biased else None
    expected = F.conv2d(inputs, weight, bias, padding=1)
    assert torch.allclose(Winograd(weight, bias)(inputs), expected, atol=1e-3)


def test_a_resnet_keeps_its_logits_and_its_gradient():
    torch.manual_seed(0)
    inputs = torch.randn(16, 3, 96, 96, requires_grad=True)
    ours = Backbone("rn18", torch.device("cpu"), torch.float32)(inputs)
    stock = pretrained("rn18")(inputs)
    assert torch.allclose(ours, stock, atol=1e-3)
    slopes = [torch.autograd.grad(logits[:, 0].sum(), inputs)[0] for logits in (ours, stock)]
    assert F.cosine_similarity(*(slope.flatten() for slope in slopes), dim=0) > 0.9999
