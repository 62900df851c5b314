from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.marking import simulate
from tests.trained import TrainedCopy, draw_licences, make_trained
from wvprompt.audit.cost import Sizes, cost
from wvprompt.audit.local import audit_function
from wvprompt.claims import probe_sets
from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import new_nonce
from wvprompt.claims.plan import Plan, Query
from wvprompt.claims.views import ORDINARY_VIEWS
from wvprompt.evidence import bounds
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.evidence.reading import MarkReader

CLAIM = make_trained()
LICENCES = draw_licences(CLAIM)
GUILTY = "licensee 7"
SIGNS = np.array(LICENCES[GUILTY])


def audit(signs, claim=CLAIM, licences=LICENCES, copy=None, **options):
    """The outcome, and each query that was sent with its view."""
    suspect, sent = TrainedCopy(claim, signs, **copy or {}), []

    def answer(query, view):
        sent.append((query, view))
        return suspect.answer(query, view)

    return simulate(claim, licences, answer, **options), sent


def worn(signs, share, seed=0):
    return np.where(np.random.default_rng(seed).random(len(signs)) < share, -signs, signs)


def test_an_exact_copy_is_named_from_one_block_and_the_trigger_goes_last():
    outcome = audit_function(CLAIM, LICENCES, TrainedCopy(CLAIM, SIGNS))
    assert (outcome.verdict, outcome.licensee, outcome.bits) == ("copy", GUILTY, 512)
    assert outcome.code_p_value <= 1e-12 and outcome.seal_p_value <= 1e-6
    assert outcome.queries == cost(Sizes.of(CLAIM), 100, licensed=True).least <= 300
    kinds = [query.kind for query, _ in audit(SIGNS)[1]]
    assert kinds[-100:] == ["triggered"] * 100 and "triggered" not in kinds[:-100]
    assert "triggered" not in {query.kind for query, _ in audit(SIGNS, m=0)[1]}
    sure = audit(SIGNS, until=2.0**-100)[0]
    assert sure.code_p_value <= 2.0**-100 and sure.queries <= 500


def test_later_audits_use_other_probes_and_are_no_weaker():
    times, chances = Counter(), []
    for _ in range(12):
        outcome, sent = audit(SIGNS, start=probe_sets.least_sent(CLAIM, times))
        times.update(query.item for query, _ in sent if query.kind == "probe")
        chances.append(outcome.code_p_value)
    assert set(times.values()) == {2} and len(times) == 512
    assert max(chances) <= 2.1 * min(chances)  # Some blocks have one probe more.


@pytest.mark.parametrize("view", [view.name for view in ORDINARY_VIEWS])
def test_a_worn_copy_is_named_in_any_view(view):
    outcome, _ = audit(worn(SIGNS, 0.2), copy={"view": view, "elsewhere": 0.2})
    assert (outcome.licensee, outcome.view) == (GUILTY, view)


def test_colluders_who_hide_the_code_still_show_the_seal():
    three = np.array([LICENCES[f"licensee {number}"] for number in range(3)])
    minority = np.where(abs(three.sum(0)) == 3, three[0], -three.sum(0))
    outcome, _ = audit(minority)
    assert (outcome.verdict, outcome.licensee) == ("copy", None)
    assert outcome.queries < 1000


@pytest.mark.parametrize(("code_bits", "seal_bits"), [(512, 256), (512, 0), (0, 256), (96, 48)])
def test_an_innocent_is_cleared_within_the_budget_and_the_estimate(code_bits, seal_bits):
    claim = make_trained(code_bits=code_bits, seal_bits=seal_bits)
    guesses = np.random.default_rng(1).choice([-1, 1], claim.bits)
    outcome, _ = audit(guesses, claim, draw_licences(claim))
    assert (outcome.verdict, outcome.p_value) == ("no_evidence", 1)
    assert outcome.queries <= min(4096, cost(Sizes.of(claim), 100, licensed=True).to_clear)


@settings(max_examples=30)
@given(code_bits=st.integers(0, 700), seal_bits=st.integers(1, 300))
def test_the_shares_of_all_cells_add_up_to_one_at_most(code_bits, seal_bits):
    some = [b""] * (code_bits + seal_bits)
    trained = CLAIM.trained.model_copy(update={"pngs": some, "seal_bits": seal_bits})
    claim = CLAIM.model_copy(update={"trained": trained})
    for mark in probe_sets.sets_of(claim):
        starts = range(2 * probe_sets.count_blocks(claim))
        every = {each for start in starts for each in probe_sets.sets_of(claim, start)[mark]}
        assert sum(Fraction(1, each.cells(v)) for each in every for v in ORDINARY_VIEWS) <= 1


SMALL = make_trained(code_bits=6, seal_bits=0)


@settings(max_examples=8)
@given(st.lists(st.sampled_from([-1, 1, 0, np.nan]), min_size=6, max_size=6))
def test_the_chance_bounds_a_count_of_all_draws_however_failures_are_chosen(answers):
    plan, first = Plan(SMALL, 0, 0), probe_sets.sets_of(SMALL)["probe"][0]

    def chance(signs, given):
        queries = [*plan.queries, *(Query("probe", item) for item in first.items)]
        labels = {query: TrainedCopy(SMALL, given).answer(query) for query in queries}
        reader = MarkReader(plan, {"one": signs}, DrawFacts(1, None))
        return bounds.chance(reader.read("probe", "plain", first, labels, labels, 2).test)

    # The owner knows each draw, and makes every query fail whose answer would not match it.
    best = [
        min(
            chance(signs, answers), chance(signs, np.where(np.equal(answers, signs), signs, np.nan))
        )
        for signs in product([-1, 1], repeat=6)
    ]
    assert all(np.mean(np.less_equal(best, level)) <= level for level in set(best))


def test_a_claim_and_its_disclosure_keep_their_signs():
    assert CLAIM.version == 3 and Claim.from_bytes(CLAIM.to_bytes()) == CLAIM
    seal_nonce = new_nonce()
    one, other = (Disclosure.of(CLAIM, name, new_nonce(), None, seal_nonce) for name in "ab")
    ours, theirs = Disclosure.from_bytes(one.to_bytes()).licences()["a"], other.licences()["b"]
    assert ours[512:] == theirs[512:] and ours[:512] != theirs[:512] and len(ours) == 768
    alone = Disclosure.from_bytes(Disclosure(CLAIM, None, seal_nonce).to_bytes())
    draws = DrawFacts(None, None, seal_signs=alone.seal_signs())
    outcome, _ = audit(ours, licences={}, draws=draws, until=2.0**-20)
    assert (outcome.licensee, outcome.seal_level) == (None, "any_verifier")
