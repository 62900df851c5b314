"""`train --continue-from`: a new version, with more images or more classes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm

import wvprompt as package
from tests.archives import write_folder
from tests.cli.running import settings, wvprompt
from tests.developer.tiny import RELEASED, digit_files
from tests.factories import TINY_VIT
from wvprompt.formats.bundle import load_source
from wvprompt.pipeline.planning import next_recipe
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.importing.answers import Answers
from wvprompt.prompting.importing.models import read_model

UNMARKED = {"backbone": TINY_VIT, "blocks": 2, "canvas": 32, "images": 96, "augmentation": "none"}
UNMARKED |= {"code_bits": 0, "seal": False}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """It knows `two` and `zero`, from half of their images. The new class sorts before both."""
    folder = tmp_path_factory.mktemp("versions")
    files = {path: data for path, data in digit_files(25).items() if not path.startswith("one")}
    out = folder / "old.safetensors"
    done = wvprompt("train", write_folder(folder / "few", files), "--out", out, *settings(UNMARKED))
    assert done.code == 0, done.err
    return out


def test_a_new_version_gains_a_class_and_is_measured_on_images_that_neither_saw(old, data):
    new = old.with_name("new.safetensors")
    done = wvprompt("train", data, "--continue-from", old, "--out", new, "--canvas", 32, "--json")
    before, after = package.load_bundle(old), package.load_bundle(new)
    assert after.prompt.header.classes == ["two", "zero", "one"]
    assert after.prompt.header.geometry == before.prompt.header.geometry
    assert after.claim.trigger == before.claim.trigger
    assert min(done.json["per_class"].values()) > 0.6

    test = package.open_dataset(data).test
    unseen = ~np.isin(test.hashes, before.trained_on)
    assert done.json["images"] == unseen.sum()
    assert done.json["previous"]["images"] == np.sum(unseen & (test.labels != 0))
    assert np.isin(before.trained_on, after.trained_on).all()
    assert wvprompt("evaluate", new, data, "--held-out", "--json").json["images"] == unseen.sum()


def test_the_old_form_is_kept_and_the_images_that_it_learned_are_not_held_out(old, data):
    bundle, dataset = package.load_bundle(old), package.open_dataset(data)
    learned = np.concatenate([dataset.val.hashes[:5], dataset.test.hashes[3:]])
    recipe = next_recipe(None, {}, bundle)
    job = TrainingJob(dataset, recipe, start=replace(bundle, trained_on=learned), continues=True)
    assert job.dataset.val.hashes.tolist() == dataset.val.hashes[5:].tolist()
    assert job.dataset.test.hashes.tolist() == dataset.test.hashes[:3].tolist()
    for _ in ("prepare", "begin"):
        job.advance()
    for name in ("down", "up"):
        assert np.array_equal(job.prompt.file().tensors[name], bundle.prompt.tensors[name])
    with pytest.raises(package.WvpromptError, match="Add images that it has not seen"):
        dataset.unseen(dataset.test.hashes)


def test_it_starts_from_the_unmarked_prompt_and_resumes(digits):
    old = package.load_bundle(RELEASED / "digits.safetensors")
    parts = {name: getattr(digits, name).take(slice(20)) for name in ("train", "val", "test")}
    few, recipe = replace(digits, **parts), next_recipe(None, {"images": 8, "code_bits": 0}, old)
    job = TrainingJob(few, recipe, start=old, continues=True)
    assert job.prompt.file().to_bytes() == old.prompt.to_bytes()
    while not job.done:
        job.advance()
        job = TrainingJob(few, recipe, job.checkpoint(), start=old, continues=True)
    assert job.bundle().report.previous.images == 20
    assert "does not record which images" in job.bundle().report.notes[-1]


def test_what_would_frame_a_licensee_or_lose_a_class_is_refused(old, data, tmp_path):
    def attempt(dataset, source, *options):
        out = tmp_path / "new.safetensors"
        return wvprompt("train", dataset, "--continue-from", source, "--out", out, *options)

    licensed = tmp_path / "acme.safetensors"
    bundle = package.load_bundle(RELEASED / "digits.bundle")
    licensed.write_bytes(bundle.copy([1] * bundle.bits).to_bytes())
    assert attempt(data, licensed).fails_with("may be a licensed copy")
    new_marks = wvprompt("train", data, "--from", licensed, "--out", tmp_path / "new.safetensors")
    assert new_marks.fails_with("may be a licensed copy")
    with pytest.raises(package.WvpromptError, match="may be a licensed copy"):
        package.train(data, tmp_path / "new", package.make_recipe(), start=load_source(licensed))
    with pytest.raises(package.WvpromptError, match="may be a licensed copy"):
        package.train(data, tmp_path / "new", package.make_recipe(), continue_from=licensed)

    only_new = shutil.copytree(data, tmp_path / "new", ignore=shutil.ignore_patterns("zero"))
    assert attempt(only_new, old).fails_with("classes 'zero', which training would forget")
    assert attempt(data, old, "--rank", 4, "--trigger", "none").fails_with("out: rank, trigger.")
    assert attempt(data, old, "--from", old).code == 2


def test_a_whole_model_gains_a_class_in_steps_that_suit_its_weights(data, tmp_path):
    model = timm.create_model(TINY_VIT, pretrained=True, num_classes=2, img_size=32)
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models.save_for_hf(
        model, tmp_path, {"label_names": ["zero", "two"]}, {"img_size": 32}, safe_serialization=True
    )
    old = read_model(tmp_path, Answers(None, []))

    def trained_on(images):
        given = {"images": images, "augmentation": "none", "code_bits": 0, "seal": False}
        out, recipe = tmp_path / f"after-{images}.safetensors", next_recipe(None, given, old)
        return package.train(data, out, recipe, continue_from=old)

    # Accuracy needs a job whose rate has time to fall. After one step, it depends on the split.
    report = trained_on(200).report
    assert [*report.per_class] == ["zero", "two", "one"] and report.dacc > 0.9
    # Adam's first step moves a weight by the rate itself.
    moved = trained_on(8).prompt.tensors
    steps = [
        np.abs(moved[name] - old.tensors[name]).max() / old.tensors[name].std()
        for name in old.form.trained()
    ]
    assert 0 < max(steps) < 1.1 * min(steps)


def test_a_given_length_replaces_the_old_one(old):
    bundle = package.load_bundle(old)
    bundle = replace(bundle, recipe=bundle.recipe.model_copy(update={"epochs": 7}))
    assert next_recipe(None, {}, bundle).epochs == 7
    assert next_recipe(None, {"images": 50}, bundle).epochs is None
