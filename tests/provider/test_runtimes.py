import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.factories import random_prompt
from wvprompt.backbones.backbone import Backbone
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.feed import Feed
from wvprompt_provider import runtimes as package
from wvprompt_provider.forward import label_batch
from wvprompt_provider.runtimes import Runtimes, supports
from wvprompt_provider.runtimes.base import Runtime

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu covers a GPU")
RELEASED = Path(__file__).parents[1] / "fixtures" / "v1" / "digits.safetensors"


class Faulty(Runtime):
    """Stands in for a processor that this machine does not have."""

    def __init__(self, backbone, spoil):
        self.backbone, self.spoil, self.images = backbone, spoil, 0

    def __call__(self, inputs, alone):
        self.images += len(inputs)
        return self.spoil(self.backbone(inputs), inputs)


def with_runtime(backbone, runtime):
    runtimes = Runtimes(backbone)
    runtimes._make = lambda _: runtime
    return runtimes


@pytest.fixture(scope="module")
def queries(digits):
    """Two prompts that are close to a tie on many images."""
    files = [PromptFile.from_bytes(RELEASED.read_bytes()), random_prompt(digits.classes)]
    images = Feed(digits.test, Prompt(files[0])).fitted(np.arange(50))
    return [(prompt, image) for prompt in map(Prompt, files) for image in images]


@pytest.fixture(scope="module")
def expected(queries):
    return [prompt.classify(image[None])[0] for prompt, image in queries]


@pytest.fixture(scope="module", params=["torch", "openvino", "int8"])
def runtimes(request, backbone):
    if not supports(request.param):
        pytest.skip("int8 needs an x86 processor with AVX2")
    return Runtimes(backbone, request.param)


def test_every_runtime_gives_the_librarys_labels_in_any_batch(runtimes, queries, expected):
    assert [label_batch(runtimes, [query])[0] for query in queries] == expected
    batches = [queries[start::3] for start in range(3)]
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda batch: label_batch(runtimes, batch, False), batches)
    assert list(found) == [expected[start::3] for start in range(3)]


def test_a_very_strong_prompt_is_not_clipped(runtimes, queries):
    file = random_prompt([str(label) for label in range(50)])
    prompt = Prompt(file.with_tensors(pixels=30 * file.tensors["pixels"]))
    images = np.stack([image for _, image in queries[:20]])
    assert label_batch(runtimes, [(prompt, image) for image in images]) == prompt.classify(images)


@pytest.mark.parametrize(
    ("name", "canvas", "kind"),
    [("rn18", 224, "auto"), ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 224, "openvino")],
)
def test_one_path_converts_any_backbone(name, canvas, kind, pictures):
    prompt = Prompt(random_prompt(list("abcdefgh"), backbone=name, canvas=canvas))
    images = np.stack([prompt.geometry.prepare(data) for data in pictures[:6]])
    runtimes = Runtimes(Backbone.load(name), kind)
    assert type(runtimes.fast(canvas).runtime).__name__ == "OpenVino"
    assert label_batch(runtimes, [(prompt, image) for image in images]) == prompt.classify(images)


def noisy(logits, inputs):
    """Off by about 3%, and alike for an image whatever its batch."""
    phases = inputs.flatten(1)[:, 1500:1520].sum(1, keepdim=True) * torch.arange(1000)
    return logits + 0.04 * logits.std(1, keepdim=True) * phases.sin()


def test_labels_that_rounding_could_change_are_redone_exactly(backbone, queries, expected):
    runtimes = with_runtime(backbone, runtime := Faulty(backbone, noisy))
    runtimes.exact = exact = Faulty(backbone, lambda logits, _: logits)
    unchecked = [p.scores(runtime(p.inputs(image[None]), True)).argmax() for p, image in queries]
    assert [p.classes[index] for (p, _), index in zip(queries, unchecked, strict=True)] != expected
    assert label_batch(runtimes, queries) == expected
    assert 0 < exact.images < len(queries)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda logits, _: logits.roll(1, 1) if len(logits) == 1 else logits, "not the library's"),
        (lambda logits, _: logits.roll(1, 0) if len(logits) == 3 else logits, "a batch of 3"),
        (lambda logits, _: logits * torch.nan if len(logits) == 64 else logits, "a batch of 64"),
    ],
)
def test_a_runtime_that_fails_its_check_here_is_not_used(backbone, queries, caplog, spoil, cause):
    runtimes = with_runtime(backbone, Faulty(backbone, spoil))
    assert runtimes.fast(32) is None
    assert cause in caplog.text
    prompt, image = queries[0]
    assert label_batch(runtimes, queries[:1]) == prompt.classify(image[None])


def test_small_canvases_and_those_past_the_limit_run_in_torch(backbone, monkeypatch):
    assert Runtimes(backbone).fast(64) is None
    monkeypatch.setattr(package, "MAX_CANVASES", 1)
    runtimes = with_runtime(backbone, Faulty(backbone, lambda logits, _: logits))
    assert [bool(runtimes.fast(canvas)) for canvas in (32, 33, 32)] == [True, False, True]


def test_openvino_is_imported_with_its_telemetry_off(tmp_path):
    """The stand-in takes the library's place, so that a failure here reports to nobody."""
    (tmp_path / "openvino.py").write_text(
        "import os\nprint(os.environ.get('OPENVINO_TELEMETRY_OPTOUT'), flush=True)\nos._exit(0)"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    seen = subprocess.check_output(
        [sys.executable, "-c", "import wvprompt_provider.runtimes.vino"],
        env=os.environ | {"PYTHONPATH": path, "OPENVINO_TELEMETRY_OPTOUT": "0"},
    )
    assert seen.split() == [b"1"]
