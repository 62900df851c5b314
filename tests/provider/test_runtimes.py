import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models.resnet import Bottleneck, ResNet

from tests.factories import random_prompt
from wvprompt.audit.local import audit_function
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.claims.draws import draw_signs
from wvprompt.images import fit
from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.forward import label_batch
from wvprompt_provider.runtimes import int8, load_runtime, resnet, supports, vino
from wvprompt_provider.settings import RuntimeName

INT8_ERROR = 0.08


@pytest.fixture(scope="module", params=get_args(RuntimeName))
def kind(request):
    if not supports(request.param):
        pytest.skip("int8 needs an x86 processor with AVX2, and no GPU")
    return request.param


@pytest.fixture(scope="module")
def runtime(backbone, kind):
    return load_runtime(backbone, kind)


@pytest.fixture(scope="module")
def check(backbone):
    """Against the stock model, serving may round little more than training does."""
    stock = pretrained("rn18").to(backbone.device)

    def check(logits, inputs, quantised):
        expected = stock(inputs)
        allowed = INT8_ERROR if quantised else 1.5 * error(backbone(inputs), expected) + 1e-4
        assert error(logits, expected) < allowed

    return check


@torch.no_grad()
def framed(pictures, canvas):
    prompt = Prompt(random_prompt(canvas=canvas))
    return prompt.inputs(np.stack([prompt.geometry.prepare(data) for data in pictures]))


def error(logits, expected):
    return float((logits - expected).std() / expected.std())


def test_passes_at_once_of_any_shape_match_the_stock_model(runtime, check, pictures):
    batches = [framed(pictures[n : 2 * n], canvas) for n, canvas in ((1, 64), (3, 65), (5, 48))]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(runtime, batches * 2, [True, False] * 3))
    for inputs, logits in zip(batches * 2, answers, strict=True):
        check(logits, inputs, isinstance(runtime, int8.Int8))


def test_a_very_strong_prompt_is_not_clipped(runtime, check, pictures):
    inputs = framed(pictures[:4], 64)
    inputs[1, :, :8] += 30 * torch.linspace(-1, 1, 64, device=inputs.device)
    logits = runtime(inputs, True)
    check(logits[[1]], inputs[[1]], quantised=False)
    check(logits[[0, 2, 3]], inputs[[0, 2, 3]], isinstance(runtime, int8.Int8))


def test_a_served_copy_is_still_traced(runtime, protected):
    licences = {name: draw_signs(protected.code.bits) for name in ("leaker", "other")}
    prompt = Prompt(protected.copy(licences["leaker"]))
    side = prompt.geometry.image_side
    outcome = audit_function(
        protected.claim,
        licences,
        lambda images: label_batch(runtime, [(prompt, fit(image, side)) for image in images]),
        m=1,
    )
    assert (outcome.verdict, outcome.licensee) == ("copy", "leaker")


def test_the_graph_follows_bottlenecks_and_groups(backbone):
    torch.manual_seed(0)
    model = ResNet(Bottleneck, (2, 1, 1, 1), cardinality=4, base_width=4, zero_init_last=False)
    inputs = torch.randn(2, 3, 40, 40)
    expected = model.eval().requires_grad_(False)(inputs)
    assert resnet.is_plain(model)
    network = resnet.Network(model)
    exact = vino.OpenVino(network, torch.float32)
    assert error(exact(inputs, True), expected) < 1e-4
    if supports("int8"):
        assert error(int8.Int8(network, backbone, exact)(inputs, True), expected) < INT8_ERROR


@given(seed=st.integers(0, 99), channels=st.integers(1, 8), size=st.sampled_from([1, 3]))
def test_no_two_rounded_weights_can_overflow_sixteen_bits(seed, channels, size):
    torch.manual_seed(seed)
    weight = torch.randn(32, channels, size, size).clamp(-1, 1)
    steps, scale = int8.rounded(weight)
    assert torch.equal(steps, steps.round())
    assert (steps - weight / scale).abs().max() < 1.5
    assert steps.abs().max() <= 127
    assert all(255 * pair.sum(1).abs().max() < 2**15 for pair in steps.split(2, 1))


def test_an_image_gets_the_same_logits_whatever_shares_its_pass(runtime, pictures):
    inputs = framed(pictures[:5], 64)
    alone = torch.cat([runtime(one, True) for one in inputs.split(1)])
    assert error(runtime(inputs, False), alone) < 0.02


@pytest.mark.skipif(not supports("int8"), reason="int8 is the default only where it runs")
def test_int8_is_the_default_only_for_backbones_on_which_it_was_measured(backbone):
    assert isinstance(load_runtime(backbone), int8.Int8)
    assert isinstance(load_runtime(Backbone("resnet18.a1_in1k")), vino.OpenVino)


@pytest.mark.parametrize("name", ["resnet18d", "seresnet18", "resnetblur18", "resnetv2_18"])
def test_other_networks_are_left_to_torch(name):
    with torch.device("meta"):
        assert not resnet.is_plain(timm.create_model(name))


def test_openvino_is_imported_with_its_telemetry_off(tmp_path):
    """The stand-in takes the library's place, so that a failure here reports to nobody."""
    (tmp_path / "openvino.py").write_text(
        "import os\nprint(os.environ.get('OPENVINO_TELEMETRY_OPTOUT'), flush=True)\nos._exit(0)"
    )
    seen = subprocess.check_output(
        [sys.executable, "-c", "import wvprompt_provider.runtimes.vino"],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "OPENVINO_TELEMETRY_OPTOUT": "0"},
    )
    assert seen.split() == [b"1"]
