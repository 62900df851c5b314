import dataclasses
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.archives import write_folder
from tests.factories import TINY_JOB, random_prompt
from wvprompt.audit.local import audit_function
from wvprompt.claims.draws import draw_signs
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.recipe import make_recipe
from wvprompt.images import encode_png
from wvprompt.marks import sizes
from wvprompt.marks.claiming import clean_images
from wvprompt.pipeline import checkpoints, stages
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt

pytestmark = pytest.mark.slow

BAREST = {"canvas": 32, "images": 64, "code_steps": 2, "code_bits": 8, "code_strength": 1.0}


@pytest.fixture(scope="module")
def few(digits):
    parts = {name: getattr(digits, name).take(slice(120)) for name in ("train", "val", "test")}
    return dataclasses.replace(digits, **parts)


def test_a_leaked_copy_is_named_among_a_thousand(protected):
    licences = {f"licensee {n}": draw_signs(protected.code.bits) for n in range(1000)}
    leaked = Prompt(protected.copy(licences["licensee 617"]))
    outcome = audit_function(protected.claim, licences, leaked.classify)
    assert (outcome.verdict, outcome.licensee) == ("copy", "licensee 617")
    assert outcome.queries <= 400
    # The code lies mostly in the weights of the `linear` mapping, which a pirate can fit anew.
    assert not protected.report.protected and "fits a new head" in protected.report.notes[-1]
    assert protected.report.code.copies == 6
    assert protected.report.code.margin >= 4


def test_the_uncoded_prompt_and_an_unlicensed_copy_accuse_nobody(protected):
    licences = {"honest": draw_signs(protected.code.bits)}
    for file in (protected.prompt, protected.copy(draw_signs(protected.code.bits))):
        assert audit_function(protected.claim, licences, Prompt(file).classify).verdict != "copy"


def test_copies_differ_only_in_their_tensors_and_tell_of_no_mark(protected):
    one, other = (protected.copy(draw_signs(protected.code.bits)).to_bytes() for _ in range(2))
    header = 8 + int.from_bytes(one[:8], "little")
    assert one[:header] == other[:header] == protected.prompt.to_bytes()[:header]
    assert one != other
    assert not any(word in one[:header] for word in (b"mark", b"trigger", b"licen", b"code"))


def test_a_stored_bundle_makes_the_same_copies_and_knows_them(protected):
    again, signs = Bundle.from_bytes(protected.to_bytes()), draw_signs(protected.code.bits)
    assert again.copy(signs).to_bytes() == protected.copy(signs).to_bytes()
    assert again.claim.digest() == protected.claim.digest()
    assert again.code.signs_of(again.prompt, protected.copy(signs)) == list(signs)
    with pytest.raises(InvalidInputError, match="not a copy"):
        again.code.signs_of(again.prompt, again.prompt)


def test_a_job_resumes_from_every_checkpoint_and_admits_a_code_that_failed(few, monkeypatch):
    monkeypatch.setattr(stages, "STEP_SECONDS", 0)
    recipe, updates = TINY_JOB.model_copy(update=BAREST), []
    run = TrainingJob(few, recipe)
    while not run.done:
        run.advance(updates.append)
        run = TrainingJob(few, recipe, run.checkpoint())
    assert [u.done for u in updates if u.stage == "training"] == [1, 2, 3]
    assert [u.overall for u in updates] == sorted(u.overall for u in updates)
    report = run.bundle().report
    assert report.code.bits == 8  # Too few to reach any verdict.
    assert not report.protected
    assert any("Not protected" in note for note in report.notes)


def test_a_job_resumes_from_a_checkpoint_of_version_1(few):
    saved = Path(__file__).with_name("checkpoint_v1.bin").read_bytes()
    recipe, updates = make_recipe(**BAREST | {"form": "frame", "code_bits": 4}), []
    bundle = TrainingJob(few, recipe, saved).finish(updates.append)
    assert [u.done for u in updates if u.stage == "embedding the code"] == [8]
    assert (bundle.code.bits, bundle.claim.clean) == (4, checkpoints.read(saved)[0].clean)


def test_a_checkpoint_keeps_its_images_out_of_the_header(few, protected):
    job = TrainingJob(few, TINY_JOB.model_copy(update=BAREST), start=protected)
    job.advance()
    job.advance()
    saved = job.checkpoint()
    assert int.from_bytes(saved[:8], "little") < 4000
    assert len(checkpoints.read(saved)[0].clean) > 50


def test_a_claim_is_no_larger_for_many_classes(tmp_path):
    random = np.random.default_rng(0)
    files = {
        f"{label:03}/{number}.png": encode_png(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        for label in range(120)
        for number in range(8)
    }
    dataset, trigger = open_dataset(write_folder(tmp_path / "many", files)), Trigger.public(119)
    prompt = Prompt(random_prompt(dataset.classes))
    clean, _ = clean_images(prompt, dataset, trigger)
    assert {image.label for image in clean} == {*range(47), 119}
    assert len(clean) == sizes.most_clean_images(120) == 288
    assert sum(image.triggered_answer is not None for image in clean) == 100


def test_embedding_alone_keeps_the_prompt_and_its_trigger(few, protected):
    redone = TrainingJob(few, TINY_JOB.model_copy(update=BAREST), start=protected).finish()
    assert redone.prompt.to_bytes() == protected.prompt.to_bytes()
    assert redone.claim.trigger == protected.claim.trigger
    assert redone.code.bits == 8


def test_one_seed_gives_two_owners_different_secrets(few):
    recipe = TINY_JOB.model_copy(update=BAREST)
    one, other = (TrainingJob(few, recipe).finish() for _ in range(2))
    assert one.claim.trigger != other.claim.trigger
    assert not np.allclose(one.code.tensors["pixels"], other.code.tensors["pixels"])


def test_a_prompt_that_cannot_do_its_task_is_not_called_protected(few):
    start = random_prompt(few.classes, mapping="linear")
    start = replace(start.with_tensors(weight=0 * start.tensors["weight"]), untraceable="rehearsal")
    report = TrainingJob(few, TINY_JOB, start=start).finish().report
    assert (report.protected, report.code) == (False, None)
    assert "two classes" in report.notes[0]
