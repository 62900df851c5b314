"""Each thing that keeps the error bound true, against an owner who knows the signs."""

import itertools
import random
from collections import Counter

import pytest

from tests.claiming import NAMES, make_claim, seeded_signs
from wvprompt.audit.rounds import Rounds
from wvprompt.claims.claim import Probe
from wvprompt.claims.plan import Plan, Query
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.reading import MarkReader
from wvprompt.evidence.statistics import binomial_tail

CLAIM = make_claim(bits=128)
PLAN = Plan(CLAIM, 100, 0)
SIGNS = seeded_signs(128, 1)


def answers(claim, signs, names=NAMES):
    labels = {Query("clean", i): names[image.label] for i, image in enumerate(claim.clean)}
    labels |= {Query("triggered", query.item): label for query, label in labels.items()}
    for j, (probe, sign) in enumerate(zip(claim.probes, signs, strict=True)):
        labels[Query("probe", j)] = names[probe.plus if sign > 0 else probe.minus]
    return labels


def matches(plan, labels, signs):
    return (
        MarkReader(plan, {"victim": signs}, DrawFacts(1, None)).probes("plain", labels, 4).matches
    )


def audit(labels, licences, plan=PLAN, normalisations=(), only=None, **options):
    rounds = Rounds(plan, licences, **options)
    rounds.offer(normalisations, only)
    for current in rounds:
        rounds.record(current, labels)
    return rounds.outcome(len(labels))


@pytest.mark.parametrize("unwanted", [None, "a third class"])
def test_the_count_is_always_out_of_all_the_probes(unwanted):
    honest, wanted = answers(CLAIM, seeded_signs(128, 2)), answers(CLAIM, SIGNS)
    kept = {query: label if label == wanted[query] else unwanted for query, label in honest.items()}
    outcome = audit({q: label for q, label in kept.items() if label}, {"victim": SIGNS})
    assert outcome.verdict == ("no_evidence" if unwanted else "inconclusive")
    assert (outcome.matches, outcome.bits) == (audit(honest, {"victim": SIGNS}).matches, 128)


def test_the_multiplier_is_the_cap_and_not_the_draws_so_far():
    many = {str(seed): seeded_signs(128, seed) for seed in range(1, 50)}
    for licences in ({"1": SIGNS}, many):
        assert audit(answers(CLAIM, SIGNS), licences).p_value == 1024 * 4 * 4 / 2**128
    with pytest.raises(InvalidInputError, match="cap of 2"):
        audit({}, many, Plan(make_claim(bits=128, licence_cap=2), 100, 0))


@pytest.mark.parametrize("only", [None, "b"])
def test_every_normalisation_counts_among_the_views_even_if_it_is_not_sent(only):
    outcome = audit(answers(CLAIM, SIGNS), {"north": SIGNS}, normalisations="abc", only=only)
    assert outcome.p_value == 1024 * 12 * 4 / 2**128


def test_m_and_the_shuffle_change_only_the_triggered_samples():
    plans = [Plan(CLAIM, m, seed) for m in (1, 20, 1000) for seed in (0, 1)]
    kept = [Counter(query for query in plan.queries if query.kind != "triggered") for plan in plans]
    assert all(queries == kept[0] for queries in kept)
    assert set(kept[0].values()) == {1}
    assert len(kept[0]) == len(CLAIM.clean) + len(CLAIM.probes)
    assert [len(plan.samples) for plan in plans] == [1, 1, 20, 20, 32, 32]
    assert {query.kind for query in plans[-1].queries[:30]} == {"clean", "probe"}
    assert {query.kind for query in plans[-1].queries[-32:]} == {"triggered"}


def test_no_failures_and_no_budget_can_add_a_match():
    chance = random.Random(0)
    for _ in range(30):
        labels = {query: chance.choice(["Forest", "River", "x", "y"]) for query in PLAN.queries}
        whole = matches(PLAN, labels, SIGNS)
        for _ in range(5):
            share = chance.random()
            kept = {q: a for q, a in labels.items() if q.kind == "probe" or chance.random() < share}
            assert matches(PLAN, kept, SIGNS) <= whole


def test_answers_to_probes_do_not_shape_the_correspondence():
    """Under some renaming these answers fit every sign, but not under the clean images' one."""
    renamed = answers(CLAIM, SIGNS, NAMES[1:] + NAMES[:1])
    labels = answers(CLAIM, SIGNS) | {q: a for q, a in renamed.items() if q.kind == "probe"}
    assert audit(labels, {"victim": SIGNS}).matches == 0


@pytest.mark.parametrize("names", [NAMES, ["same"] * 5, ["forest", "FOREST", "a", "b", "c"]])
def test_over_all_draws_matches_are_at_most_binomial_even_for_one_probe_repeated(names):
    claim = make_claim(bits=1, per_class=3)
    probe = Probe(png=claim.probes[0].png, plus=0, minus=1)
    claim = claim.model_copy(update={"probes": [probe] * 8})
    plan, labels = Plan(claim, 1, 0), answers(claim, [1] * 8, names)
    counts = [matches(plan, labels, signs) for signs in itertools.product((-1, 1), repeat=8)]
    for least in range(9):
        assert sum(count >= least for count in counts) / 256 <= binomial_tail(least, 8)


def test_each_bit_counts_once_however_many_views_read_it():
    outcome = audit(answers(CLAIM, SIGNS[:80] + [-sign for sign in SIGNS[80:]]), {"north": SIGNS})
    assert (outcome.verdict, outcome.matches, outcome.bits) == ("no_evidence", 80, 128)


def test_one_image_repeated_is_one_triggered_sample():
    claim = CLAIM.model_copy(update={"clean": CLAIM.clean + CLAIM.clean[:1] * 50})
    assert len(Plan(claim, 100, 0).samples) == 32
