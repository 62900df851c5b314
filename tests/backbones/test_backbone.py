import pytest
import torch

from wvprompt.backbones import devices
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.backbones.relu import smooth_gradients
from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_names import resolve

CPU = torch.device("cpu")


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(2, 3, 57, 57, requires_grad=True)


@pytest.fixture(scope="module")
def resnet():
    return Backbone.create("rn18", CPU)


def slope(logits, inputs):
    return torch.autograd.grad((logits * torch.linspace(-1, 1, 1000)).sum(), inputs)[0]


def distance(ours, theirs):
    return float((ours - theirs).detach().norm() / theirs.detach().norm())


@pytest.mark.parametrize("name", ["rn18", "rn50"])
def test_the_rewritten_resnet_has_the_stock_logits_and_gradient(name, inputs):
    ours, stock = Backbone.create(name, CPU).train()(inputs), pretrained(name)(inputs)
    assert torch.allclose(ours, stock, atol=1e-3)
    assert distance(slope(ours, inputs), slope(stock, inputs)) < 0.01


def test_a_rounded_relu_changes_the_gradient_alone(resnet, inputs):
    with smooth_gradients():
        smooth = resnet(inputs)
    sharp = resnet(inputs)
    assert torch.equal(smooth, sharp)
    assert 0.1 < distance(slope(smooth, inputs), slope(sharp, inputs)) < 1


def test_only_the_approximate_pass_is_in_bf16(resnet, inputs):
    rounding = resnet.unshared()
    rounding.bf16 = True
    exact, fast = rounding(inputs), rounding.approximate(inputs)
    assert torch.equal(exact, resnet(inputs))
    assert fast.dtype == torch.float32
    assert 1e-4 < distance(fast, exact) < 0.05
    assert distance(slope(fast, inputs), slope(exact, inputs)) < 0.5


def test_another_device_gets_work_only_if_it_gives_the_same_answers(resnet, inputs):
    shared = resnet.unshared()
    with pytest.warns(UserWarning, match="does not run on meta"):
        shared.share_work_with(torch.device("meta"))
    assert shared.on_processor
    shared.share_work_with(CPU)
    assert not shared.on_processor
    assert distance(slope(shared.approximate(inputs), inputs), slope(resnet(inputs), inputs)) < 1e-4


def test_a_card_whose_kernels_do_not_run_is_left_out(monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    with pytest.warns(UserWarning, match="no kernel image"):
        assert devices.best_device.__wrapped__() == CPU


def test_a_gpu_pass_is_sized_to_the_memory_that_is_free(resnet):
    small, large = (devices.bytes_per_image(resnet, side, CPU) for side in (64, 128))
    stem = 4 * 64 * 32 * 32
    assert 2 * stem < small < 20 * stem
    assert large == pytest.approx(4 * small, rel=0.05)
    sizes = [devices.images_that_fit(times * large, large) for times in (0, 5, 100, 10**6)]
    assert sizes == [1, 1, 32, 256]


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:/tmp", "../x", ""])
def test_a_backbone_is_never_a_place(name):
    with pytest.raises(InvalidInputError):
        resolve(name)


@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag"])
def test_an_unknown_backbone_is_named(name):
    with pytest.raises(InvalidInputError, match=name):
        Backbone.load(name)
