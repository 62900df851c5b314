"""Models come in from PEFT, timm and Transformers, and go back out, with the very same scores."""

import argparse
import json
from dataclasses import replace

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.exported import Exported
from tests.factories import random_prompt
from tests.folders import own_record, shaken, timm_folder, transformers_folder  # noqa: F401
from wvprompt import export, protect
from wvprompt.backbones.backbone import Backbone
from wvprompt.errors import InvalidInputError, TooLargeError, UnrecordedError
from wvprompt.formats.backbone_folders import name_of
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting import export_bytes
from wvprompt.prompting.importing import import_checkpoint, models
from wvprompt.prompting.importing.answers import Answers
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import fit_bytes

CLASSES = ["forêt", 'a "river", wide', "森"]
LABELS = {"id2label": dict(enumerate(CLASSES))}
PHOTOS = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)).resize(size)
    for seed, size in enumerate([(96, 64), (60, 90), (45, 45)])
]
COLOURS = {"image_mean": [0.3, 0.5, 0.7], "image_std": [0.2, 0.3, 0.4]}


def read(path, classes=(), base=None, **given):
    file = models.read_model(path, Answers(base and str(base), list(classes), **given))
    return PromptFile.from_bytes(file.to_bytes())


@torch.no_grad()
def ours(file):
    return Prompt(file)(fit_bytes(PHOTOS, file.header.geometry)).cpu()


@torch.no_grad()
def by_timm(folder, model=None):
    model = model or timm.create_model(f"local-dir:{folder}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval()(torch.stack([transform(photo) for photo in PHOTOS]))


@torch.no_grad()
def by_transformers(folder, model=None):
    model = model or transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return model.eval()(**processor(PHOTOS, return_tensors="pt")).logits


def by_peft(folder):
    count = len(json.loads((folder / "classes.json").read_text()))
    model = peft.AutoPeftModel.from_pretrained(
        folder, num_labels=count, ignore_mismatched_sizes=True
    )
    return by_transformers(folder, model)


def assert_alike(first, second):
    assert (first - second).abs().max() < 1e-3 * second.std(0).mean()


def save_timm(folder, architecture, **settings):
    settings = {"num_classes": 3, "pretrained_cfg_overlay": {"input_size": (3, 32, 32)}} | settings
    model = shaken(timm.create_model(architecture, **settings))
    timm.models.save_for_hf(model, folder, {"label_names": CLASSES}, safe_serialization=True)
    return model


def save_transformers(folder, architecture, **settings):
    if architecture == "ResNet":
        sizes = [64 * 2**stage * (1 if "layer_type" in settings else 4) for stage in range(4)]
        config = transformers.ResNetConfig(depths=[1] * 4, hidden_sizes=sizes, **LABELS, **settings)
        (model := transformers.ResNetForImageClassification(config)).save_pretrained(folder)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, **COLOURS)
    else:
        settings |= LABELS | ({"intermediate_size": 48} if architecture == "ViT" else {})
        model = transformers_folder(folder, f"{architecture}ForImageClassification", **settings)
        processor = transformers.ViTImageProcessor(size=32, **COLOURS)
        if architecture != "ViT":
            sizes = {"size": {"shortest_edge": 44}, "crop_size": 40}
            processor = transformers.BitImageProcessor(**sizes, **COLOURS)
    processor.save_pretrained(folder)
    return model


def save_adapter(folder, model, targets, head="classifier", **settings):
    settings = {"r": 2, "lora_alpha": 5, "init_lora_weights": False} | settings
    config = peft.LoraConfig(target_modules=targets, modules_to_save=[head], **settings)
    (adapted := peft.get_peft_model(model, config)).save_pretrained(folder)
    return adapted


def stock_base(folder, architecture="ViT"):
    save_transformers(folder, architecture)
    return transformers.AutoModelForImageClassification.from_pretrained(folder)


@pytest.mark.parametrize(
    ("save", "architecture", "settings"),
    [
        (save_timm, "test_resnet", {}),
        (save_timm, "test_vit", {"img_size": 32}),
        (save_timm, "test_vit", {"img_size": 32, "global_pool": "avg", "depth": 2}),
        (save_transformers, "ResNet", {"layer_type": "basic"}),
        (save_transformers, "ResNet", {}),
        (save_transformers, "ViT", {}),
        (save_transformers, "Dinov2", {}),
        (save_transformers, "Dinov2WithRegisters", {}),
    ],
)
def test_a_whole_model_goes_back_out_as_it_came_in(save, architecture, settings, tmp_path):
    given, out = tmp_path / "given", tmp_path / "out"
    save(given, architecture, **settings)
    stock, file = by_timm if save is save_timm else by_transformers, read(given)
    assert file.header.classes == CLASSES
    assert_alike(ours(file), stock(given))

    export(file, out, "model")
    torch.testing.assert_close(stock(out), stock(given))
    before, after = (load_file(each / "model.safetensors") for each in (given, out))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert read(out).header.classes == CLASSES
    assert str(tmp_path).encode() not in file.to_bytes()
    with pytest.raises(InvalidInputError, match="Export it as `model`"):
        export(file, tmp_path / "adapter", "peft")
    assert not (tmp_path / "adapter").exists()


@pytest.mark.parametrize(
    ("architecture", "size"), [("test_resnet", {}), ("test_vit", {"img_size": 32})]
)
def test_an_export_keeps_the_canvas_and_colours_that_were_given(architecture, size, tmp_path):
    save_timm(tmp_path / "given", architecture, **size)
    file = read(tmp_path / "given", canvas=48, fit="squash", mean=[0.1], std=[0.6])
    export(file, tmp_path / "out", "model")
    assert_alike(by_timm(tmp_path / "out"), ours(file))


@pytest.mark.slow
def test_a_whole_model_is_exported_as_onnx(tmp_path):
    save_timm(tmp_path / "given", "test_resnet")
    export(read(tmp_path / "given"), tmp_path / "out.onnx")
    scores = [Exported(tmp_path / "out.onnx")(np.asarray(photo)[None]) for photo in PHOTOS]
    assert_alike(torch.tensor(np.concatenate(scores)), by_timm(tmp_path / "given"))


def test_the_checkpoint_of_timms_training_script_needs_its_name_and_classes(tmp_path):
    last, average = (shaken(timm.create_model("test_resnet", num_classes=3), n) for n in (0, 1))
    saved = {"state_dict": last.state_dict(), "state_dict_ema": average.state_dict()}
    torch.save(
        saved | {"args": argparse.Namespace(lr=1), "epoch": 3}, path := tmp_path / "best.tar"
    )
    for given, question in [({}, "base"), ({"base": "test_resnet"}, "classes")]:
        with pytest.raises(UnrecordedError) as caught:
            read(path, **given)
        assert [*caught.value.questions] == [question]
    export(file := read(path, CLASSES, "test_resnet"), tmp_path / "out", "model")
    assert_alike(ours(file), by_timm(None, average))
    assert_alike(by_timm(tmp_path / "out"), by_timm(None, average))


@pytest.mark.parametrize(
    ("architecture", "targets", "settings"),
    [
        ("ViT", ["q_proj", "v_proj"], {}),
        ("Dinov2", ["k_proj", "o_proj", "fc1", "fc2"], {"use_rslora": True}),
        (
            "Dinov2WithRegisters",
            ["q_proj", "fc2"],
            {"rank_pattern": {"fc2": 3}, "alpha_pattern": {"q_proj": 1}},
        ),
    ],
)
def test_an_adapter_goes_back_out_with_its_own_layers(architecture, targets, settings, tmp_path):
    base, given, out = (tmp_path / name for name in ("base", "given", "out"))
    adapted = save_adapter(given, stock_base(base, architecture), targets, **settings)
    file, expected = read(given, CLASSES), by_transformers(base, adapted)
    assert file.header.geometry.form == "lora"
    assert_alike(ours(file), expected)

    export(file, out, "peft")
    torch.testing.assert_close(by_peft(out), expected, atol=1e-4, rtol=0)
    before, after = (load_file(each / "adapter_model.safetensors") for each in (given, out))
    assert before.keys() == after.keys()
    assert json.loads((out / "adapter_config.json").read_text())["r"] == 2 + (
        "rank_pattern" in settings
    )
    export(file, tmp_path / "merged", "model")
    torch.testing.assert_close(by_transformers(tmp_path / "merged"), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["ViT", "Dinov2"])
def test_an_adapter_keeps_the_module_names_of_an_older_transformers(architecture, tmp_path):
    """That version's modules have the names that `save_pretrained` still writes."""
    base, given, out = (tmp_path / name for name in ("base", "given", "out"))
    save_transformers(base, architecture)
    weights, tensors = load_file(base / "model.safetensors"), {}
    for name, weight in weights.items():
        if name.startswith("classifier"):
            tensors[name] = weight
        elif ".layer." in name and weight.ndim == 2:
            layer, (gives, reads) = name.removesuffix(".weight"), weight.shape
            tensors[f"{layer}.lora_A.weight"] = torch.randn(2, reads)
            tensors[f"{layer}.lora_B.weight"] = torch.randn(gives, 2)
    tensors = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    peft.LoraConfig(r=2, lora_alpha=2, base_model_name_or_path=str(base)).save_pretrained(given)
    save_file(tensors, given / "adapter_model.safetensors")

    export(read(given, CLASSES), out, "peft")
    torch.testing.assert_close(load_file(out / "adapter_model.safetensors"), tensors)
    targets = json.loads((out / "adapter_config.json").read_text())["target_modules"]
    assert f"{architecture.lower()}.encoder.layer.0.attention.attention.query" in targets
    assert all(f"{target}.weight" in weights for target in targets)


def test_an_adapter_of_a_timm_model_goes_back_onto_it(tmp_path):
    base, given, out = (tmp_path / name for name in ("base", "given", "out"))
    model = save_timm(base, "test_vit", img_size=32, global_pool="avg")
    adapted = save_adapter(given, model, ["qkv"], "head")
    with pytest.raises(UnrecordedError, match="base"):
        read(given, CLASSES)
    export(file := read(given, CLASSES, base), out, "peft")
    assert_alike(ours(file), by_timm(None, adapted))
    again = peft.PeftModel.from_pretrained(timm.create_model(f"local-dir:{base}", True), out)
    assert_alike(by_timm(None, again), ours(file))


@pytest.mark.parametrize("form", ["lora", "scale_shift"])
def test_a_prompt_of_ours_is_merged_into_a_stock_model(form, tmp_path):
    timm_folder(tmp_path / "tiny", depth=3, mlp_ratio=2)
    shape = {"form": form, "mapping": "head", "blocks": 2}
    file = random_prompt(CLASSES, backbone=name_of(tmp_path / "tiny"), **shape)
    (tmp_path / "out").mkdir()  # An empty folder is as good as a new one.
    export(file, tmp_path / "out", "model")
    assert_alike(by_transformers(tmp_path / "out"), ours(file))
    with pytest.raises(InvalidInputError, match="Export it as `model` or ONNX"):
        export(file, tmp_path / "adapter", "peft")


@pytest.mark.slow
def test_the_default_kind_of_prompt_is_an_adapter_of_the_public_dinov2(tmp_path):
    shape = {"form": "lora", "mapping": "head", "blocks": 3, "canvas": 42}
    file = random_prompt(CLASSES, backbone="dinov2", **shape)
    export(file, tmp_path / "out", "peft")
    assert_alike(by_peft(tmp_path / "out"), ours(file))
    assert sum(each.stat().st_size for each in (tmp_path / "out").iterdir()) < 5e6


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"form": "frame"}, "Only the form"),
        ({"form": "tokens"}, "Only the form"),
        ({"form": "lora", "fit": "pad"}, "pads its images|no adapter"),
    ],
)
def test_what_no_stock_model_can_compute_is_left_to_onnx(shape, cause, tmp_path):
    timm_folder(tmp_path / "tiny", depth=1)
    file = random_prompt(backbone=name_of(tmp_path / "tiny"), mapping="head", **shape)
    for kind in ("peft", "model"):
        with pytest.raises(InvalidInputError, match=f"({cause}).*ONNX"):
            export(file, tmp_path / "out", kind)
        with pytest.raises(InvalidInputError, match="rehearsal copy"):
            export(replace(file, untraceable="rehearsal"), tmp_path / "out", kind)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "uses DoRA.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "changes its base.*merge_and_unload"),
        ({"bias": "all"}, "changes '.*bias'.*merge_and_unload"),
        ({"targets": ["projection"]}, "patch_embeddings.*merge_and_unload"),
    ],
)
def test_an_adapter_that_is_more_than_lora_is_refused(settings, cause, tmp_path):
    base = stock_base(tmp_path / "base")
    save_adapter(tmp_path / "given", base, **{"targets": ["q_proj"]} | settings)
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path / "given", CLASSES)


@pytest.mark.parametrize("kind", ["timm", "transformers", "peft"])
def test_nothing_new_is_built_on_an_export_of_a_licensed_copy(kind, tmp_path):
    """Its licensee would be blamed for the leaks of every new copy."""
    given, out, format = tmp_path / "given", tmp_path / "out", "peft" if kind == "peft" else "model"
    if kind == "peft":
        save_adapter(given, stock_base(tmp_path / "base"), ["q_proj"])
    elif kind == "timm":
        save_timm(given, "test_resnet")
    else:
        save_transformers(given, "ViT")
    copy = replace(read(given, CLASSES), untraceable=None)
    export(copy, out, format)
    stock = {"timm": by_timm, "transformers": by_transformers, "peft": by_peft}[kind]
    assert_alike(stock(out), ours(copy))
    assert len({export_bytes(copy, format) for _ in range(8)}) == 1

    (images := tmp_path / "images").mkdir()
    for number in range(100):  # They are only counted before the model is refused.
        (images / f"{number}.png").touch()
    [weights] = out.glob("*.safetensors")
    uses = [lambda: read(out, CLASSES), lambda: import_checkpoint(weights)]
    uses += [lambda: Backbone.create(name_of(out))] if format == "model" else []
    if kind == "transformers":  # Saving it again drops the weights' note, and keeps the config's.
        again = tmp_path / "again"
        transformers.AutoModelForImageClassification.from_pretrained(out).save_pretrained(again)
        uses += [lambda: read(again), lambda: Backbone.create(name_of(again))]
    uses += [lambda: protect(out, images, tmp_path / "new", classes=CLASSES)]
    for use in uses:
        with pytest.raises(InvalidInputError, match="export of a licensed copy"):
            use()


def test_each_refusal_names_its_cause(tmp_path, monkeypatch):
    def refused(cause, folder, *arguments, error=InvalidInputError, **given):
        with pytest.raises(error, match=cause):
            read(tmp_path / folder, *arguments, **given)

    refused("save_pretrained", ".")
    timm_folder(tmp_path / "convnext", "test_convnext")
    refused("'test_convnext'.*wvprompt train", "convnext")

    save_adapter(tmp_path / "adapter", stock_base(vit := tmp_path / "vit"), ["q_proj"])
    refused("names of its 3 classes", "adapter")
    refused("3 classes, not 2", "adapter", ["a", "b"])
    refused("same name", "adapter", ["a", "b", "a"])
    refused(
        "do not fit", "adapter", CLASSES, name_of(timm_folder(tmp_path / "t") and tmp_path / "t")
    )
    config = tmp_path / "adapter" / "adapter_config.json"
    sound = config.read_text()
    config.write_text(json.dumps(json.loads(sound) | {"alpha_pattern": {r"\q_proj": 1}}))
    refused("make no model.*bad escape", "adapter", CLASSES)
    config.write_text(sound)
    refused("another order", "vit", CLASSES[::-1])
    refused("multiple of 8, such as 40", "vit", canvas=33)
    (vit / "preprocessor_config.json").unlink()
    refused("mean: ", "vit", error=UnrecordedError)
    weights = vit / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    refused("make no model", "vit")
    vit.rename(tmp_path / "moved")
    refused("base cannot be used.*Give another copy", "adapter", CLASSES)

    model = save_timm(tmp_path / "resnet", "test_resnet")
    model.fc = torch.nn.Sequential(torch.nn.Linear(96, 8), torch.nn.Linear(8, 3))
    torch.save(model.state_dict(), tmp_path / "two layers")
    refused("one linear layer", "two layers", CLASSES, "test_resnet")
    refused("not those of the model that its config describes", "two layers", CLASSES, "resnet18")
    monkeypatch.setattr(models, "MAX_BYTES", 2**20)
    refused("Protect a smaller one", "resnet", error=TooLargeError)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_args": {"checkpoint_path": "weights.pt"}}, "checkpoint_path"),
        ({"model_args": {"depth": 10**9}}, "depth"),
        ({"architecture": "local-dir:."}, "Only a ResNet"),
        ({"architecture": "resnet18"}, "not those of the model"),
    ],
)
def test_a_prompt_file_cannot_choose_what_is_built_or_read(change, cause, tmp_path):
    save_timm(tmp_path, "test_resnet")
    header = (file := read(tmp_path)).header
    shape = header.geometry.model_dump()
    shape["architecture"]["config"] = json.dumps(header.geometry.architecture.settings | change)
    with pytest.raises(InvalidInputError, match=cause):
        Prompt(replace(file, header=header.model_copy(update={"geometry": Geometry(**shape)})))
    renamed = replace(file, header=header.model_copy(update={"backbone": "resnet18.tv_in1k"}))
    with pytest.raises(ValueError, match="has an architecture as its backbone"):
        renamed.to_bytes()
