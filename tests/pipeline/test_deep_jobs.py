"""Whole jobs of the default kind: a deep prompt, whose marks are trained into each copy."""

import dataclasses
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.factories import TINY_DEEP_JOB, TINY_VIT
from tests.trained import draw_licences
from wvprompt.audit.local import audit_function
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.recipe import make_recipe
from wvprompt.images import decode, encode_png
from wvprompt.marks import marker
from wvprompt.marks.probes import mixed
from wvprompt.pipeline import assessing, copying, stages
from wvprompt.pipeline.copying import CopyJob, check_copy
from wvprompt.pipeline.planning import plan_recipe
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets.dataset import OWN_ANSWERS
from wvprompt.prompting.prompt import Prompt

pytestmark = pytest.mark.slow

BAREST = {"backbone": TINY_VIT, "blocks": 2, "images": 48, "code_bits": 8, "canvas": 32}
repeatable = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums vary")


@pytest.fixture(scope="module")
def few(digits):
    parts = {name: getattr(digits, name).take(slice(60)) for name in ("train", "val", "test")}
    return dataclasses.replace(digits, **parts)


@pytest.fixture
def brief(monkeypatch):
    """Marks take three steps, and there is a checkpoint after each step."""
    monkeypatch.setattr(marker, "FEWEST_STEPS", 3)
    monkeypatch.setattr(marker, "SHOWINGS", 0)
    monkeypatch.setattr(stages, "STEP_SECONDS", 0)
    monkeypatch.setattr(copying, "STEP_SECONDS", 0)


def test_a_leaked_copy_is_named_among_a_thousand(sealed):
    stored, licences = Bundle.from_bytes(sealed.to_bytes()), draw_licences(sealed.claim)
    made = CopyJob(stored, licences["licensee 617"]).finish()
    outcome = audit_function(sealed.claim, licences, Prompt(made.file).classify)
    assert (outcome.verdict, outcome.licensee) == ("copy", "licensee 617")
    assert outcome.code_p_value <= 1e-12 and outcome.seal_p_value <= 1e-6
    assert made.check.p_value <= 1e-12 and made.check.dacc > sealed.report.linear_probe
    assert made.file.untraceable is None and made.file.header == sealed.prompt.header
    assert np.array_equal(made.file.tensors["weight"], sealed.prompt.tensors["weight"])


def test_the_report_is_of_a_rehearsed_copy_that_outlasts_a_new_head(sealed):
    report = sealed.report
    assert report.protected and report.code.new_head_p_value <= 1e-6
    assert report.dacc > report.linear_probe > 0.7
    assert (report.augmentation, report.code.bits, report.seal.bits) == ("crops", 168, 84)
    probes = np.stack([np.asarray(decode(png)) for png in sealed.claim.trained.pngs]).astype(int)
    assert (
        probes.shape == (252, 32, 32, 3) and np.ptp(probes, axis=3).max() <= 1
    )  # Digits are grey.


def test_the_unmarked_prompt_and_an_unlicensed_copy_accuse_nobody(sealed):
    for file in (sealed.prompt, sealed.rehearsal_copy()):
        licences, classify = draw_licences(sealed.claim), Prompt(file).classify
        assert audit_function(sealed.claim, licences, classify, max_queries=400).p_value > 1e-3


def test_a_copy_that_is_untraceable_or_inaccurate_is_not_handed_over(sealed, brief):
    signs, copy = sealed.marking.rehearsal_signs.tolist(), sealed.rehearsal_copy()
    assert check_copy(sealed, copy, signs)[1] is None
    tests = [decode(image).point(lambda value: 255 - value) for image in sealed.marking.tests]
    inverted = [np.asarray(image) for image in tests]
    marking = dataclasses.replace(sealed.marking, tests=list(map(encode_png, inverted)))
    assert (
        "points of DAcc" in check_copy(dataclasses.replace(sealed, marking=marking), copy, signs)[1]
    )
    with pytest.raises(ConflictError, match="might not be traced"):
        CopyJob(sealed, signs).finish()


@repeatable
def test_a_copy_resumes_from_every_checkpoint_to_the_same_bytes(sealed, brief):
    ours, theirs = list(draw_licences(sealed.claim, 2).values())
    unbroken, run = CopyJob(sealed, ours), CopyJob(sealed, ours)
    for _ in range(3):
        unbroken.advance()
        run.advance()
        run = CopyJob(sealed, ours, run.checkpoint())
    assert run.checkpoint() == unbroken.checkpoint()
    with pytest.raises(InvalidInputError, match="another prompt or licence"):
        CopyJob(sealed, theirs, run.checkpoint())


@repeatable
@pytest.mark.parametrize("form", ["lora", "tokens"])
def test_a_job_resumes_from_every_checkpoint_and_admits_marks_that_failed(few, brief, form):
    recipe, updates = make_recipe(**BAREST, form=form), []
    run = TrainingJob(few, recipe)
    run.advance()
    unbroken = TrainingJob(few, recipe, run.checkpoint())
    while not run.done:
        run.advance(updates.append)
        run = TrainingJob(few, recipe, run.checkpoint())
    for _ in range(5):  # To the end of its training.
        unbroken.advance()
    bundle = run.bundle()
    assert bundle.prompt.to_bytes() == unbroken.prompt.file().to_bytes()
    assert [u.overall for u in updates] == sorted(u.overall for u in updates)
    assert [u.done for u in updates if u.stage == "marking the copy"] == [1, 2, 3]
    assert not bundle.report.protected and Bundle.from_bytes(bundle.to_bytes()).bits == 72


def test_a_prompt_that_is_clearly_worse_than_the_probe_gives_way_to_it(few, brief):
    settings = BAREST | {"learning_rate": 3, "adapt": True, "canvas": 48}
    bundle = TrainingJob(few, make_recipe(**settings)).finish()
    assert "the probe took its place" in bundle.report.notes[-1]
    assert bundle.report.uncoded_dacc == pytest.approx(bundle.report.linear_probe, abs=0.02)
    assert (bundle.prompt.header.geometry.blocks, bundle.claim.trigger) == (0, None)


def test_new_marks_keep_the_prompt_and_its_trigger(few, sealed, brief):
    again = TrainingJob(few, plan_recipe(None, {"code_bits": 8}, sealed), start=sealed).finish()
    assert again.prompt.to_bytes() == sealed.prompt.to_bytes()
    assert again.claim.trigger == sealed.claim.trigger
    assert not {*again.claim.trained.pngs} & {*sealed.claim.trained.pngs}


def test_a_head_with_a_blank_form_is_marked_in_its_layers(few, brief):
    head = TrainingJob(few, make_recipe(**BAREST))
    head.advance()
    blank = replace(head.prompt.file(), untraceable="uncoded")
    bundle = TrainingJob(few, plan_recipe(None, {"code_bits": 8}, blank), start=blank).finish()
    assert not bundle.prompt.tensors["up"].any() and bundle.rehearsal_copy().tensors["up"].any()


@pytest.mark.parametrize("p_values", [[0], [1e-3, 0], [1e-3, 1e-3]])
def test_a_users_own_model_is_marked_once_more_if_a_new_head_clears_it(
    few, brief, monkeypatch, p_values
):
    audits, left = assessing._audits, iter(p_values)
    monkeypatch.setattr(assessing, "_audits", lambda *given: (audits(*given)[0], next(left)))
    monkeypatch.setattr(assessing, "UNTIL", 1)  # So brief a copy passes no real audit.
    monkeypatch.setattr(stages, "LEAST_TAKEN", 0)
    head = TrainingJob(few, make_recipe(**BAREST))
    head.advance()
    own = replace(head.prompt.file(), untraceable="uncoded")
    unlabelled = replace(few, origins={OWN_ANSWERS: 180})
    bundle = TrainingJob(unlabelled, plan_recipe(None, {"code_bits": 8}, own), start=own).finish()
    assert bundle.marking.forced == (len(p_values) == 2)
    assert bundle.report.protected == (p_values[-1] == 0)
    assert next(left, None) is None


def test_a_mix_is_as_sharp_and_as_bright_as_its_first_image():
    torch.manual_seed(0)
    first, second = 0.3 + 0.05 * torch.randn(40, 3, 32, 32), torch.rand(40, 3, 32, 32)
    mixes = mixed(first, second, np.random.default_rng(0))
    assert torch.allclose(mixes.diff().std((1, 2, 3)), first.diff().std((1, 2, 3)), rtol=0.1)
    assert torch.allclose(mixes.mean((2, 3)), first.mean((2, 3)), atol=0.01)
    assert (mixes - first).abs().mean() > 0.01


def test_a_dataset_too_small_to_protect_is_refused_before_training(few):
    tiny = dataclasses.replace(few, train=few.train.take(slice(20)))
    with pytest.raises(InvalidInputError, match="too small to protect"):
        TrainingJob(tiny, TINY_DEEP_JOB)
