from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.factories import TINY_DEEP_JOB, TINY_JOB, TINY_VIT, random_prompt
from tests.servers import Server
from wvprompt.audit.local import audit_function
from wvprompt.backbones.backbone import Backbone
from wvprompt.claims.draws import draw_signs
from wvprompt.client.provider import ProviderClient
from wvprompt.formats.recipe import make_recipe
from wvprompt.images import encode_png
from wvprompt.pipeline.copying import CopyJob
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.prompting.resizing import fit_bytes
from wvprompt.training import trainer as training
from wvprompt.training.deep import trainer_for
from wvprompt_provider.forward import label_batch
from wvprompt_provider.runtimes import Runtimes, cuda
from wvprompt_provider.runtimes.base import BatchKind
from wvprompt_provider.runtimes.samples import samples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def test_the_pixel_gradient_is_the_processors(backbone):
    assert backbone.device.type == "cuda"
    file, gradients = random_prompt(canvas=64), []
    images = np.random.default_rng(0).integers(0, 256, (16, 64, 64, 3), np.uint8)
    for model in (backbone, Backbone.create("rn18", torch.device("cpu"))):
        prompt = Prompt(file, model)
        prompt(images)[:, 0].sum().backward()
        gradients.append(prompt.pixels.grad.flatten().cpu())
    assert F.cosine_similarity(*gradients, dim=0) > 0.8


@pytest.mark.parametrize("compile_from", [10**9, 0], ids=["eager", "compiled"])
def test_training_lowers_the_loss_with_the_data_on_the_device(digits, monkeypatch, compile_from):
    monkeypatch.setattr(training, "COMPILE_FROM_STEPS", compile_from)
    recipe = TINY_JOB.model_copy(update={"mapping": "flm", "images": 6400})
    prompt = blank_prompt(digits.classes, "rn18", recipe.geometry, "flm")
    trainer = training.Trainer(prompt, digits.train, None, recipe)
    trainer.begin()
    rows = np.arange(256)
    images, labels = trainer.train.images(rows), trainer.train.to_device(trainer.train.labels[rows])
    before = F.cross_entropy(prompt(images), labels).item()
    trainer.finish()
    assert trainer.train._resident.is_cuda
    assert F.cross_entropy(prompt(images), labels).item() < 0.9 * before


def test_a_code_embedded_on_the_gpu_is_read_on_a_processor(protected):
    licences = {name: draw_signs(protected.code.bits) for name in ("leaker", "other")}
    copy = Prompt(protected.copy(licences["leaker"]), Backbone.create("rn18", torch.device("cpu")))
    assert audit_function(protected.claim, licences, copy.classify).licensee == "leaker"


@pytest.mark.parametrize("form", ["tokens", "scale_shift", "lora"])
def test_training_a_deep_prompt_lowers_the_loss_below_its_linear_probes(digits, form):
    recipe = make_recipe(backbone=TINY_VIT, form=form, canvas=64, images=3200, seal=False)
    prompt = blank_prompt(digits.classes, TINY_VIT, recipe.geometry, "head")
    trainer = trainer_for(prompt, digits.train, None, recipe)
    trainer.begin()
    images = fit_bytes(digits.train.decoded(64)[:256], prompt.geometry)
    labels = torch.tensor(digits.train.labels[:256], dtype=torch.int64, device="cuda")
    before = F.cross_entropy(prompt(images), labels).item()
    trainer.finish()
    assert all(tensor.is_cuda and tensor.any() for tensor in prompt.deep().values())
    assert F.cross_entropy(prompt(images), labels).item() < before


@pytest.mark.parametrize("form", ["frame", "tokens", "scale_shift", "lora"])
def test_replayed_graphs_match_the_backbone_across_sizes_and_threads(form):
    name, mapping = ("rn18", "flm") if form == "frame" else (TINY_VIT, "head")
    kind = BatchKind.of(Prompt(random_prompt(backbone=name, form=form, mapping=mapping, canvas=64)))
    runtime = Runtimes().fast(kind).runtime
    assert isinstance(runtime, cuda.CudaGraphs)
    batches = [samples(kind, seed)[:count] for seed, count in enumerate([1, 3, 4, 5, 1, 3])]
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(runtime, batches, [False] * len(batches)))
    for batch, outputs in zip(batches, answers, strict=True):
        expected = batch.exact_outputs()
        assert (outputs - expected).std() < 0.1 * expected.std()


@pytest.mark.parametrize("form", ["tokens", "scale_shift", "lora"])
def test_one_pass_gives_each_image_its_own_deep_prompts_label(form):
    settings = {"backbone": TINY_VIT, "form": form, "mapping": "head", "canvas": 64}
    prompts = [Prompt(random_prompt(list("abcdefgh"), seed=seed, **settings)) for seed in range(5)]
    images = np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3), np.uint8)
    queries = [(prompt, image) for image in images for prompt in prompts]
    labels = label_batch(Runtimes(), queries)
    assert labels == [prompt.classify(image[None])[0] for prompt, image in queries]


def test_a_copy_trained_on_the_gpu_is_read_on_a_processor(digits):
    bundle = TrainingJob(digits, TINY_DEEP_JOB).finish()
    signs = draw_signs(bundle.bits)
    file = CopyJob(bundle, signs).finish().file
    copy = Prompt(file, Backbone.create(TINY_VIT, torch.device("cpu")))
    assert audit_function(bundle.claim, {"leaker": signs}, copy.classify).licensee == "leaker"


def test_a_pass_fits_in_the_memory_that_is_left():
    prompt = Prompt(random_prompt(backbone="rn50", canvas=224, frame=30))
    taken = torch.empty(torch.cuda.mem_get_info()[0] - 2**30, dtype=torch.uint8, device="cuda")
    count = prompt.backbone.batch_size(224)
    prompt.logits(torch.rand(count, 3, 224, 224, device=taken.device)).sum().backward()
    del taken
    torch.cuda.empty_cache()  # Or a provider that a later test starts would find no memory.
    assert 1 < count < 32


def test_a_provider_on_the_gpu_serves_a_copy_that_is_traced(protected, tmp_path):
    licences = {name: draw_signs(protected.code.bits) for name in ("leaker", "other")}
    with Server("provider", tmp_path) as server, ProviderClient(server.url, server.key) as client:
        client.publish("digits", protected.copy(licences["leaker"]).to_bytes())

        def classify(images):
            return client.classify_many("digits", [encode_png(np.array(i)) for i in images])

        assert audit_function(protected.claim, licences, classify).licensee == "leaker"
