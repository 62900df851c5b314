from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.attacks.conftest import theft_of
from tests.factories import TINY_JOB, TINY_VIT, random_prompt
from wvprompt.attacks import adapters, answering, colluding, detectors, editing, informed
from wvprompt.attacks.catalogue import attacks, mount
from wvprompt.attacks.filters import FLIPS
from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.pruning import prune
from wvprompt.attacks.theft import Cost
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.marks import marker
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.passes import Passes

PHOTOS = [
    Image.fromarray(pixels)
    for pixels in np.random.default_rng(0).integers(256, size=(6, 40, 60, 3), dtype=np.uint8)
]
TUNED = ["score-noise", "coin", "refuse-unsure", "refuse-fail", "project", "prune-head"]
# These change nothing, have a test of their own, or differ from another attack by one number.
VARIANTS = {"none", "fresh-adapter", "fine-tune-third", "thirty-epochs", "twice-the-rate"}
VARIANTS |= {"large-distil"}


def cut(theft, count):
    splits = {s: getattr(theft, s).take(slice(count)) for s in ("data", "unlabelled", "test")}
    return replace(theft, **splits)


@pytest.fixture(scope="module")
def small_thefts(theft, few):
    copies = [random_prompt(few.classes, seed=seed) for seed in range(8)]
    tiny = replace(few, test=few.test.take(slice(10)))
    pixels = theft_of(copies, tiny, TINY_JOB.model_copy(update={"code_bits": 2}))
    adapted = {"form": "lora", "mapping": "head", "backbone": TINY_VIT}
    copies = [random_prompt(few.classes, seed=seed, **adapted) for seed in range(8)]
    copies = [editing.shrink(copy, 1e-3) for copy in copies]
    return {"lora": cut(theft_of(copies, tiny, theft.recipe), 10), "pixels": cut(pixels, 10)}


def test_pruning_by_block_spares_a_faint_block_and_pruning_all_does_not():
    file = random_prompt()
    top = file.form.blocks("pixels")[:, 0] == 0
    file = file.with_tensors(pixels=file.tensors["pixels"] * np.where(top, 1e-6, 1)[:, None])
    by_block, joint = (prune(file, 0.5, blocks=way).tensors["pixels"] for way in (True, False))
    assert np.mean(by_block == 0) == np.mean(joint == 0) == 0.5
    assert (np.mean(by_block[top] == 0), np.mean(joint[top] == 0)) == (0.5, 1)
    sizes = np.abs(file.tensors["pixels"])
    assert sizes[joint == 0].max() <= sizes[joint != 0].min()


def test_four_bits_leave_sixteen_levels(theft):
    rounded = editing.quantise(theft.file, 4)
    assert all(8 < len(np.unique(rounded.tensors[n])) <= 16 for n in ("scale", "shift", "weight"))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name, attack in attacks().items()
        for kind in ("lora", "pixels")
        if not (name in VARIANTS or "prune-" in name) and attack.form in (None, kind)
    ],
)
def test_each_attack_changes_what_is_served_and_leaves_a_servable_file(
    name, kind, small_thefts, monkeypatch
):
    monkeypatch.setattr(marker, "FEWEST_STEPS", 2)
    monkeypatch.setattr(marker, "SHOWINGS", 0)
    theft = small_thefts[kind]
    pirate = mount(name, theft, {})
    assert PromptFile.from_bytes(pirate.file.to_bytes()).form == theft.file.form
    if pirate.front:
        assert pirate.front(PHOTOS[0]) != PHOTOS[0]
    else:
        assert pirate.rules or pirate.file.to_bytes() != theft.file.to_bytes()
    assert set(pirate.classify(PHOTOS[:1])) <= {*pirate.prompt.classes, "unsure", None}


@pytest.mark.parametrize("geometry", [{}, {"crop": True}, {"fit": "pad"}, {"fit": "crop"}])
def test_a_pirate_who_does_nothing_answers_as_the_prompt_does(geometry, few):
    file = random_prompt(few.classes, mapping="linear", **geometry)
    pirate, prompt, split = Pirate(file), Prompt(file), few.test.take(slice(6))
    assert pirate.classify(PHOTOS) == prompt.classify(PHOTOS)
    fitted = np.stack([file.header.geometry.prepare(split.file(i).read()) for i in range(6)])
    assert np.allclose(pirate.outputs(split), prompt.outputs(fitted).detach(), atol=1e-3)


def test_the_flips_are_the_seven_that_a_square_has(theft):
    shown = {mount(name, theft, {}).front(PHOTOS[0]).tobytes() for name in FLIPS}
    assert len(shown | {PHOTOS[0].tobytes()}) == 8


@pytest.mark.parametrize("name", TUNED)
def test_a_tuned_pirate_gives_up_some_accuracy_and_at_most_three_points(name, theft):
    pirate = mount(name, theft, {})
    assert pirate.settings
    assert 0 <= round(theft.stolen_dacc - pirate.dacc(theft.test), 6) <= 0.03
    assert (pirate.answers(theft.test) != theft.pirate.answers(theft.test)).any()


def test_the_strongest_setting_is_the_last_that_is_affordable(theft):
    def refusing(margin):
        return replace(theft.pirate, rules=(lambda s, b: answering.refuse(s, b, margin, -1),))

    last = [size for size in answering.SIZES[::6] if theft.affords(refusing(size).dacc(theft.test))]
    assert theft.strongest(answering.SIZES[::6], refusing, "{}").settings == (str(last[-1]),)


@pytest.mark.parametrize(("name", "label"), [("refuse-unsure", "unsure"), ("refuse-fail", None)])
def test_a_refusal_is_a_label_or_a_failure(name, label, theft):
    images = [Image.fromarray(image) for image in theft.test.decoded(32)[:]]
    pairs = zip(mount(name, theft, {}).classify(images), theft.pirate.classify(images), strict=True)
    assert {theirs for theirs, honest in pairs if theirs != honest} == {label}


def test_asking_again_or_in_another_order_gives_the_same_noisy_answers(theft):
    noisy = replace(theft.pirate, rules=(lambda s, b: answering.add_noise(s, b, 100),))
    assert noisy.classify(PHOTOS) == noisy.classify(PHOTOS[::-1])[::-1]
    assert noisy.classify(PHOTOS) != theft.pirate.classify(PHOTOS)


@given(st.integers(2, 5), st.integers(0, 2**32))
def test_colluders_answer_as_their_names_say(classes, seed):
    scores = np.random.default_rng(seed).normal(size=(3, 30, classes)).astype(np.float32)
    own = np.pad(scores[0], ((0, 0), (0, 2)), constant_values=-np.inf)
    third = colluding.third_class(own, scores[1]).argmax(1)
    odd = colluding.minority(own, scores[1], scores[2]).argmax(1)
    for (a, b, c), instead, rare in zip(scores.argmax(2).T, third, odd, strict=True):
        assert instead == a if a == b else instead not in (a, b)
        assert (instead == classes) == (a != b and classes == 2)
        votes = Counter([a, b, c])
        assert votes[rare] == min(votes.values())


def test_pirates_who_keep_the_form_make_no_new_pass(theft):
    passes = Passes()
    fresh = replace(cut(theft, 20), pirate=replace(theft.pirate, passes=passes))
    for name, attack in attacks().items():
        if attack.cost == Cost.HEAD:
            mount(name, fresh, {}).dacc(fresh.test)
    mount("mirror+mirror", fresh, {}).dacc(fresh.test)
    assert passes.made == 60
    mount("quantise-4", fresh, {}).dacc(fresh.test)
    assert passes.made == 80


def test_outputs_that_do_not_fit_in_memory_are_made_again(theft):
    cramped, split = replace(theft.pirate, passes=Passes(room=10_000)), theft.test.take(slice(12))
    for _ in range(2):
        assert np.allclose(cramped.outputs(split), theft.pirate.outputs(split), atol=1e-3)
    assert 12 < cramped.passes.made < 24


def test_a_stack_builds_on_its_first_stage_and_keeps_both(theft):
    mounted = {}
    flipped = mount("average-4+upside-down", theft, mounted)
    noisy = mount("average-4+coin", theft, mounted)
    assert flipped.file is noisy.file is mounted["average-4"].file
    assert (flipped.copies, bool(flipped.front), len(noisy.rules)) == (4, True, 1)
    compared = mount("minority-3+average-2", theft, mounted)
    assert (compared.copies, len(compared.rules)) == (3, 1)


def test_tokens_are_pruned_and_tuned(few, theft):
    file = random_prompt(few.classes, form="tokens", mapping="head", backbone=TINY_VIT)
    tokens = replace(cut(theft, 4), pirate=Pirate(file))
    mounted = {}
    tuned = mount("prune-block-50+fine-tune", tokens, mounted).file.tensors["tokens"]
    assert (np.mean(mounted["prune-block-50"].file.tensors["tokens"] == 0, (1, 2)) == 0.5).all()
    assert np.mean(tuned == 0) < 0.01


def first_layer(file):
    """What the adapter adds to the first block's queries, keys and values."""
    return file.tensors["down"][0, :, :192].T @ file.tensors["up"][0, :, :576]


def test_cutting_the_rank_and_shrinking_act_on_the_matrices_product(small_thefts):
    pirate = small_thefts["lora"].pirate
    left, values, right = np.linalg.svd(whole := first_layer(pirate.file))
    cut_to_two = first_layer(adapters.cut_rank(pirate.prompt, 2))
    assert np.allclose(cut_to_two, left[:, :2] * values[:2] @ right[:2], atol=1e-4 * whole.std())
    halved = first_layer(editing.shrink(pirate.file, 0.5))
    assert np.allclose(halved, whole / 2, atol=1e-4 * whole.std())


def test_a_fresh_adapter_leaves_the_stolen_one_as_it_is(small_thefts):
    theft, mounted = small_thefts["lora"], {}
    mean = mount("fresh-adapter+average-2", theft, mounted).file
    served = PromptFile.from_bytes(mounted["fresh-adapter"].file.to_bytes())
    assert served.form.rank == 2 * theft.file.form.rank == 8
    for name in ("down", "up"):
        assert np.array_equal(served.tensors[name][:, :4], theft.file.tensors[name])
    assert served.tensors["up"][:, 4:].any()
    assert np.allclose(mean.tensors["up"][:, 4:], served.tensors["up"][:, 4:] / 2)


@given(st.integers(0, 2**32))
def test_an_informed_pirate_flags_as_much_as_they_can_afford(theft, seed):
    random, labels = np.random.default_rng(seed), theft.test.labels
    suspicions = random.integers(40, size=len(labels)).astype(float)
    answers = np.where(random.random(len(labels)) < 0.9, labels, 0)
    theft = replace(theft, stolen_dacc=np.mean(answers == labels))

    def affordable(threshold, label):
        return theft.affords(np.mean(np.where(suspicions > threshold, label, answers) == labels))

    threshold, label = informed.best_threshold(theft, suspicions, answers)
    assert affordable(threshold, label)
    lower = np.unique(suspicions[suspicions < threshold])
    assert not any(affordable(each, label) for each in lower for label in range(10))


def test_the_pixel_detectors_see_enlarging_stickers_and_seams():
    photo = np.asarray(PHOTOS[0], np.float32) / 4
    enlarged = np.asarray(PHOTOS[0].crop((0, 0, 30, 20)).resize((60, 40)), np.float32) / 4
    assert detectors.blur(enlarged) > detectors.blur(photo) + 0.5
    stuck, padded = photo.copy(), np.pad(photo[5:], ((5, 0), (0, 0), (0, 0)), "reflect")
    stuck[:4, :4] = 255
    assert detectors.sharpest_step(stuck) > 2 * detectors.sharpest_step(photo)
    seams = [detectors.pixel_statistics(each)[9] for each in (padded, photo)]
    assert seams[0] < 0.01 < 0.5 < seams[1]
