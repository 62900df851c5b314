import itertools
import random

import pytest

from wvprompt.evidence.correspondence import REFUSAL, Correspondence

DIGITS = list("0123456789")


def learn(classes, answer, per_class=8):
    clean = [(index, answer(index)) for index in range(len(classes)) for _ in range(per_class)]
    return Correspondence(classes, clean)


def test_permuted_names_follow_the_images_and_not_the_spelling():
    meaning = learn(DIGITS, lambda index: str((index + 3) % 10), per_class=3)
    assert [meaning.class_of(label) for label in DIGITS] == [7, 8, 9, 0, 1, 2, 3, 4, 5, 6]


def test_a_degraded_suspect_is_still_read_by_name():
    meaning = learn(DIGITS, lambda index: "8")
    assert [meaning.class_of(label) for label in DIGITS] == list(range(10))
    assert meaning.class_of("cat") is None


def test_letter_case_counts_only_where_the_claim_uses_it():
    assert learn(["cat", "dog"], ["Ab", "Cd"].__getitem__).class_of("aB ") == 0
    meaning = learn(["a", "A"], ["a", "A"].__getitem__)
    assert (meaning.class_of("a"), meaning.class_of("A")) == (0, 1)


def test_a_refusal_on_a_few_clean_images_does_not_pass_for_their_class():
    clean = [(k, "unsure" if k == 4 and n < 3 else f"c{k}") for k in range(10) for n in range(12)]
    meaning = Correspondence(DIGITS, clean, REFUSAL)
    assert meaning.could_be("unsure", [4, 9]) == [False, False, True]
    assert [meaning.class_of(f"c{index}") for index in range(10)] == list(range(10))


@pytest.mark.parametrize("floor", [0, REFUSAL])
def test_no_pattern_of_failures_changes_what_a_label_means(floor):
    chance, labels = random.Random(0), ["a", "b", "x", "y"]
    lost = 0
    for _ in range(40):
        clean = [(index, chance.choice(labels)) for index in (0, 0, 0, 1, 1, 1, 2, 2)]
        whole = Correspondence(["a", "b", "c"], clean, floor)
        for failed in itertools.product((False, True), repeat=len(clean)):
            partial = [(c, None if f else a) for (c, a), f in zip(clean, failed, strict=True)]
            meaning = Correspondence(["a", "b", "c"], partial, floor)
            for label in labels:
                assert meaning.class_of(label) in (None, whole.class_of(label))
                could = meaning.could_be(label, range(3))
                assert could[whole.could_be(label, range(3)).index(True)]
                lost += meaning.class_of(label) != whole.class_of(label)
    assert lost


def test_a_few_failures_cost_nothing():
    clean = [(index, None if n < 2 else f"c{index}") for index in range(10) for n in range(8)]
    meaning = Correspondence(DIGITS, clean)
    assert [meaning.class_of(f"c{index}") for index in range(10)] == list(range(10))


def test_agreement_is_not_fooled_by_labels_that_never_repeat_or_never_change():
    counter = itertools.count()
    assert learn(DIGITS, lambda index: f"id{next(counter)}").agreement() == (0, 0, 1)
    assert learn(DIGITS, lambda index: "3").agreement()[1:] == (0, 1)
    right, skill, p_value = learn(DIGITS, lambda index: f"c{index}").agreement()
    assert (right, round(skill, 9)) == (80, 1)
    assert p_value < 1e-20
