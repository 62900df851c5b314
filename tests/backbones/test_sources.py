"""Each source's model is compared with that of the library which saved it."""

import argparse
import json
import shutil

import pytest
import timm
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.utils import httpx
from safetensors.torch import load_file

from tests.factories import TINY_VIT, random_prompt
from tests.folders import own_record, timm_folder, transformers_folder  # noqa: F401
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.backbones.sources import hub
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt.formats.backbone_folders import folder_of, name_of
from wvprompt.formats.backbone_names import DEFAULT_TRANSFORMER, patch_size, resolve
from wvprompt.formats.recipe import make_recipe
from wvprompt.pipeline.planning import plan_recipe
from wvprompt_developer.settings import Settings as DeveloperSettings
from wvprompt_provider.settings import Settings as ProviderSettings


def load(given):
    return Backbone.create(name_of(given), torch.device("cpu"))


def close(ours, theirs):
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=2e-4)


def pooled(tokens, registers=0):
    return torch.cat([tokens[:, 0], tokens[:, 1 + registers :].mean(1)], 1)


def images(side):
    return torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("Dinov2Model", {}),
        ("Dinov2Model", {"use_swiglu_ffn": True, "qkv_bias": False}),
        ("Dinov2ForImageClassification", {"layer_norm_eps": 0.01}),
        ("Dinov2WithRegistersModel", {"num_register_tokens": 3}),
        ("Dinov2WithRegistersModel", {"num_register_tokens": 0}),
        ("ViTModel", {"intermediate_size": 49, "hidden_act": "gelu_new"}),
        ("ViTForImageClassification", {"intermediate_size": 50, "num_labels": 5}),
        ("CLIPModel", {"projection_dim": 7}),
        ("CLIPVisionModel", {"intermediate_size": 50}),
        ("CLIPVisionModelWithProjection", {"intermediate_size": 50, "projection_dim": 7}),
    ],
)
def test_a_model_of_transformers_computes_the_same_at_any_canvas(tmp_path, architecture, settings):
    theirs = transformers_folder(tmp_path / "model", architecture, **settings)
    ours = load(tmp_path / "model")
    assert (ours.transformer.patch, patch_size(ours.name)) == (8, 8)
    resized = {} if "Dinov2" in architecture else {"interpolate_pos_encoding": True}
    for inputs in map(images, (16, 32, 56)):
        if "CLIP" in architecture:
            token = getattr(theirs, "vision_model", theirs)(inputs, **resized).pooler_output
            assert close(ours(inputs, pooled=True)[:, :24], token)
            logits = getattr(theirs, "visual_projection", torch.nn.Identity())(token)
        else:
            tokens = theirs.base_model(inputs, **resized).last_hidden_state
            registers = settings.get("num_register_tokens", 0)
            assert close(ours(inputs, pooled=True), pooled(tokens, registers))
            logits = theirs(inputs, **resized).logits if "ViTFor" in architecture else tokens[:, 0]
        assert close(ours(inputs), logits)


@torch.no_grad()
def test_dinov2_by_its_hugging_face_name():
    name = "facebook/dinov2-small"
    ours, theirs = load(name), transformers.AutoModel.from_pretrained(name)
    assert (ours.name, ours.classes, ours.width) == (name, 384, 768)
    assert close(ours.std.flatten(), torch.tensor([0.229, 0.224, 0.225]))
    assert close(ours(images(98), pooled=True), pooled(theirs(images(98)).last_hidden_state))


def test_a_type_that_is_not_converted_is_refused_by_name():
    with pytest.raises(InvalidInputError, match="this is 'resnet'"):
        load("microsoft/resnet-50")


def missing(file):
    reply = httpx.Response(404, request=httpx.Request("HEAD", f"https://hub.example/{file}"))
    return RemoteEntryNotFoundError(f"no {file}", response=reply)


@pytest.mark.parametrize(
    ("failure", "error", "words"),
    [
        (LocalEntryNotFoundError, UnavailableError, "did not download"),
        (httpx.ReadError, UnavailableError, "did not download"),
        (missing, InvalidInputError, "no model of Hugging Face"),
    ],
)
def test_a_failed_download_is_not_taken_for_a_missing_model(
    vit, monkeypatch, failure, error, words
):
    """The model has only model.safetensors, so the hub rightly denies its other weights."""
    (vit / "preprocessor_config.json").write_text("{}")

    def download(_, file):
        if (vit / file).exists() and file.endswith(".json"):
            return vit / file
        raise failure(file) if file == "model.safetensors" else missing(file)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    with pytest.raises(error, match=words):
        load("someone/birds")


def test_timm_tells_a_wrong_name_from_a_failed_download(monkeypatch):
    def closed(*_, **__):
        raise RuntimeError("Cannot send a request, as the client has been closed.")

    monkeypatch.setattr(timm, "create_model", closed)
    for name in ("resnet18.no_such_tag", "resnet101c.untrained", "resnet200"):
        with pytest.raises(InvalidInputError, match="no pretrained model"):
            load(name)
    with pytest.raises(UnavailableError, match="did not download"):
        load("resnet18")


def test_a_classifier_of_timm_keeps_its_logits_and_gives_its_features(backbone):
    stock, inputs = (
        timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0),
        images(32),
    )
    assert close(backbone(inputs, pooled=True), stock.eval()(inputs))
    assert close(Backbone.load(TINY_VIT)(images(224)), pretrained(TINY_VIT)(images(224)))


@pytest.mark.parametrize(
    ("architecture", "settings", "patch"),
    [
        ("test_vit", {"img_size": 32, "patch_size": 4, "num_classes": 0}, 4),
        ("test_resnet", {"num_classes": 0}, None),
        ("test_convnext", {"num_classes": 3}, None),
    ],
)
def test_a_folder_of_timm_with_or_without_a_classifier(tmp_path, architecture, settings, patch):
    theirs = timm_folder(tmp_path / "Vögel #2?", architecture, **settings)
    ours, inputs = load(str(tmp_path / "Vögel #2?")), images(32)
    assert patch_size(ours.name) == patch
    assert close(ours(inputs), theirs(inputs))
    assert ours.classes == theirs(inputs).shape[1]


@pytest.fixture
def vit(tmp_path):
    transformers_folder(tmp_path / "birds", "ViTModel", intermediate_size=8)
    return tmp_path / "birds"


@pytest.mark.parametrize(
    ("file", "saved", "mean", "std"),
    [
        ("other.json", {}, [0.5] * 3, [0.5] * 3),
        ("preprocessor_config.json", {"image_mean": [0, 0.1, 0.2]}, [0, 0.1, 0.2], [0.5] * 3),
        ("preprocessor_config.json", {"do_normalize": False}, [0] * 3, [1] * 3),
        ("preprocessor_config.json", {"rescale_factor": 2 / 255}, [0.25] * 3, [0.25] * 3),
        ("processor_config.json", {"image_processor": {"image_std": 2}}, [0.5] * 3, [2] * 3),
    ],
)
def test_colours_are_normalised_as_the_preprocessor_says(vit, file, saved, mean, std):
    (vit / file).write_text(json.dumps(saved), "utf-8-sig")
    ours = load(vit)
    assert close(torch.stack([ours.mean, ours.std]).flatten(1), torch.tensor([mean, std]).float())


@pytest.mark.parametrize("nested", [True, False])
def test_of_two_processor_files_the_one_that_transformers_reads_counts(vit, nested):
    transformers.ViTImageProcessor(image_mean=[0.1] * 3).save_pretrained(vit)
    before = name_of(vit)
    newer = {"image_processor": {"image_mean": [0.3] * 3}} if nested else {"processor_class": "A"}
    (vit / "processor_config.json").write_text(json.dumps(newer))
    theirs = transformers.ViTImageProcessor.from_pretrained(vit).image_mean
    assert close(load(vit).mean.flatten(), torch.tensor(theirs))
    assert close(Backbone.create(before).mean.flatten(), torch.tensor([0.1] * 3))


@pytest.mark.parametrize(
    ("saved", "side", "share", "mode"),
    [
        ({}, 32, 1, "squash"),
        ({"size": 48}, 48, 1, "squash"),
        ({"size": {"height": 48, "width": 48}, "crop_size": 40}, 48, 1, "squash"),
        ({"size": {"shortest_edge": 64}, "do_center_crop": True, "crop_size": 56}, 56, 7 / 8, ""),
    ],
)
def test_images_are_sized_as_the_processor_says(vit, saved, side, share, mode):
    (vit / "preprocessor_config.json").write_text(json.dumps(saved))
    config = load(vit).model.pretrained_cfg
    assert (config["input_size"][1], config["crop_pct"]) == (side, share)
    assert config["crop_mode"] == (mode or "center")


def test_shards_load_as_one_model_and_only_from_their_own_folder(vit, tmp_path, monkeypatch):
    folder = tmp_path / "shards"
    transformers.AutoModel.from_pretrained(vit).save_pretrained(folder, max_shard_size="20KB")
    (folder / "preprocessor_config.json").write_text("{}")
    assert load(folder).digest == load(vit).digest

    def download(_, file):
        if not (folder / file).exists():
            raise missing(file)
        return folder / file

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert load("someone/birds").digest == load(vit).digest

    first, *others = sorted(folder.glob("*.safetensors"))
    first.rename(tmp_path / first.name)
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(first.name, f"../{first.name}"))
    with pytest.raises(InvalidInputError, match=f"shards, and {len(others)} of them"):
        load(folder)


def test_pickled_weights_load_only_if_they_are_plain_tensors(vit):
    digest, state = load(vit).digest, load_file(vit / "model.safetensors")
    torch.save(state, vit / "pytorch_model.bin")
    (vit / "model.safetensors").unlink()
    assert load(vit).digest == digest
    torch.save(state | {"args": argparse.Namespace()}, vit / "pytorch_model.bin")
    with pytest.raises(InvalidInputError, match="could run code"):
        load(vit)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", None, "not a folder with"),
        ("config.json", "[1", "Cannot read"),
        pytest.param("config.json", "[" * 10**5, "Cannot read", id="deeply nested"),
        ("config.json", '{"model_type": "vit", "num_attention_heads": 5}', "make no model"),
        ("config.json", '{"model_type": "vit", "patch_size": [8, 4]}', "square"),
        ("config.json", '{"model_type": "mine", "auto_map": {}}', "this is 'mine'"),
        ("config.json", '{"architecture": "test_vit", "pretrained_cfg": {}}', "make no model"),
        ("model.safetensors", None, "holds no model.safetensors"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "make no model"),
    ],
)
def test_a_broken_folder_is_explained(vit, file, content, cause):
    (vit / file).unlink()
    if content:
        (vit / file).write_text(content)
    with pytest.raises(InvalidInputError, match=cause):
        load(vit)


def test_a_prompt_holds_no_path_and_finds_its_folder_again(vit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = make_recipe(backbone="birds").backbone
    assert name == name_of(vit) == name_of("./birds/")
    file = random_prompt(backbone=name, form="tokens", mapping="head")
    assert tmp_path.name.encode() not in file.to_bytes()
    monkeypatch.chdir(tmp_path.parent)
    assert folder_of(file.header.backbone) == vit

    moved = shutil.move(vit, tmp_path / "elsewhere")
    with pytest.raises(InvalidInputError, match="WVPROMPT_BACKBONES"):
        folder_of(name)
    monkeypatch.setenv("WVPROMPT_BACKBONES", f"rn18, {moved}")
    Backbone.create(name).check(file)
    (moved / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InvalidInputError, match="moved or changed"):
        folder_of(name)


def test_two_folders_of_one_name_are_two_backbones(tmp_path):
    both = [tmp_path / run / "final" for run in "ab"]
    for seed, folder in enumerate(both):
        timm_folder(folder, seed=seed)
    assert [*map(folder_of, [name_of(folder) for folder in both])] == both


def test_a_request_names_no_folder(vit, tmp_path, monkeypatch):
    with pytest.raises(InvalidInputError, match="is not a backbone"):
        plan_recipe(None, {"backbone": str(vit)})
    monkeypatch.chdir(tmp_path)
    assert plan_recipe(None, {"backbone": "birds"}).backbone == "birds"
    assert not (tmp_path / "assets").exists()


@pytest.mark.parametrize("settings", [ProviderSettings, DeveloperSettings])
def test_an_operator_lists_names_and_folders(settings, vit, tmp_path, monkeypatch):
    assert DEFAULT_TRANSFORMER in map(resolve, settings().backbones)
    monkeypatch.setenv("WVPROMPT_BACKBONES", f"facebook/dinov2-small,{vit}")
    hub, local = settings().backbones
    assert (hub, folder_of(local)) == ("facebook/dinov2-small", vit)
    assert not (tmp_path / "assets").exists()
