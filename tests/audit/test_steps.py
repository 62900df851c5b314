"""Audits of a seal and a spread, on simulated pirates among 1,000 licences."""

from collections import Counter

import numpy as np
import pytest

from tests.claiming import Model, make_claim, seeded_signs
from tests.marking import (
    CLASSES,
    Simulated,
    copy_margins,
    make_marked,
    make_seal,
    make_spread,
    simulate,
)
from wvprompt.audit.local import audit_function
from wvprompt.claims import probe_sets
from wvprompt.claims.plan import Query
from wvprompt.claims.seal import SealDraw
from wvprompt.claims.views import ORDINARY_VIEWS
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.statistics import score_needed
from wvprompt.evidence.verdict import for_grantee

SEAL, SPREAD = make_seal(), make_spread()
CLAIM = make_marked(SEAL, SPREAD)
LICENCES = {str(number): seeded_signs(512, number) for number in range(1000)}
COPIES = np.stack([copy_margins(CLAIM, LICENCES[str(number)]) for number in range(8)])
NOISE = np.random.default_rng(5).normal(size=4096)
INDEPENDENT = SPREAD.margins + 2 * NOISE
# The margins of each pirate, and how many licensees are guilty.
PIRATES = {
    "noise": (COPIES[0] + 2.5 * NOISE, 1),
    "coin": (np.where(np.abs(COPIES[0]) < 1.5, NOISE, COPIES[0]), 1),
    "coin on most probes": (np.where(np.abs(COPIES[0]) < 3, NOISE, COPIES[0]), 1),
    "unsure": (np.where(np.abs(COPIES[0]) < 1.5, 0, COPIES[0]), 1),
    "errors": (np.where(np.abs(COPIES[0]) < 0.3, np.nan, COPIES[0]), 1),
    "third class": (np.sign(COPIES[0]) + np.sign(COPIES[1]), 2),
    "mean of 4": (COPIES[:4].mean(axis=0), 4),
    "minority of 3": (COPIES[:3].prod(axis=0), 3),
}


def audit(margins, claim=CLAIM, licences=LICENCES, *, firing=0.9, view="plain", **options):
    suspect = Simulated(claim, margins, firing=firing, view=view)
    return simulate(claim, licences, suspect.answer, **options)


@pytest.mark.parametrize(("until", "most"), [(1e-12, 600), (2**-100, 2500)])
def test_an_exact_copy_is_named_in_few_queries(until, most):
    outcome = audit(COPIES[0], until=until)
    assert (outcome.verdict, outcome.licensee) == ("copy", "0")
    assert outcome.code_p_value <= until
    assert outcome.queries <= most
    assert outcome.score >= score_needed(CLAIM)
    assert outcome.p_value == min(outcome.code_p_value, outcome.seal_p_value)
    names = ["licence_code", "seal", "paper_t_test", "proposition_1", "flips", "same_task"]
    assert [test.name for test in outcome.tests] == names


@pytest.mark.parametrize("pirate", PIRATES)
def test_the_code_names_a_guilty_licensee(pirate):
    margins, guilty = PIRATES[pirate]
    outcome = audit(margins, firing=0)
    assert (outcome.verdict, outcome.view) == ("copy", "plain")
    assert int(outcome.licensee) < guilty


def test_an_unsure_on_a_clean_image_too_costs_the_code_nothing():
    suspect = Simulated(CLAIM, PIRATES["unsure"][0], firing=0)

    def refusing(query, name):
        return (
            "unsure" if query.kind == "clean" and query.item == 4 else suspect.answer(query, name)
        )

    plain, refused = (simulate(CLAIM, LICENCES, answer) for answer in (suspect.answer, refusing))
    assert (refused.licensee, refused.score) == ("0", plain.score)


@pytest.mark.parametrize("view", ["mirrored and turned right", "widened"])
def test_ranking_finds_the_view_and_the_budget_is_spent_there(view):
    sent, suspect = Counter(), Simulated(CLAIM, COPIES[0] + 3 * NOISE, firing=0, view=view)

    def answer(query, name):
        sent[name] += query.kind == "probe"
        return suspect.answer(query, name)

    outcome = simulate(CLAIM, LICENCES, answer)
    assert (outcome.licensee, outcome.view) == ("0", view)
    assert sent.most_common(1)[0][0] == view


def test_the_right_view_outlasts_others_that_tie_with_it_in_the_first_ranking():
    """A prompt that learned under turns gets nearly every sure probe right in every turn."""
    suspect = Simulated(CLAIM, COPIES[0], firing=0, view="half turn")
    ranking, sent = set(probe_sets.by_margin(SPREAD)[-512:].tolist()), Counter()
    lucky = {"plain": 96, "mirrored": 96, "upside down": 48}

    def answer(query, name):
        if query.kind == "probe" and query.item in ranking:
            sent[name] += 1
            if sent[name] <= lucky.get(name, 0):
                return suspect.answer(query, "half turn")
        return suspect.answer(query, name)

    outcome = simulate(CLAIM, LICENCES, answer)
    assert (outcome.licensee, outcome.view) == ("0", "half turn")


@pytest.mark.parametrize("view", ["plain", "upside down"])
def test_the_seal_alone_gives_a_copy_that_names_and_accuses_nobody(view):
    outcome = audit(INDEPENDENT, firing=0.4, view=view)
    assert (outcome.verdict, outcome.licensee, outcome.authorised) == ("copy", None, None)
    assert outcome.p_value == outcome.seal_p_value <= 1e-12
    assert (outcome.view, outcome.code_p_value) == (view, 1)
    assert "may be licensed use" in outcome.summary
    stated = for_grantee(outcome)
    assert (stated.seal_p_value, stated.view) == (outcome.seal_p_value, view)
    assert (stated.score, stated.matches, stated.test("licence_code").sums) == (None, None, {})


def test_an_independent_api_is_cleared_within_the_budget_but_not_within_a_small_one():
    outcome = audit(INDEPENDENT, firing=0)
    assert (outcome.verdict, outcome.p_value) == ("no_evidence", 1)
    assert 4096 < outcome.queries <= 8192
    short = audit(INDEPENDENT, firing=0, budget=2000)
    assert (short.verdict, short.queries <= 2000) == ("inconclusive", True)
    assert "budget of 2,000" in short.summary


def test_a_grantee_learns_nothing_of_a_draw_that_does_not_match():
    answer, spread = Simulated(CLAIM, INDEPENDENT, firing=0).answer, make_spread(probes=512)
    outcomes = [
        simulate(
            make_marked(SEAL, spread, SealDraw(nonce=f"{n}")), {"a": seeded_signs(512, n)}, answer
        )
        for n in range(3)
    ]
    assert len({outcome.score for outcome in outcomes}) == 3
    assert len({for_grantee(outcome).model_dump_json() for outcome in outcomes}) == 1


def test_a_seal_that_no_verifier_drew_counts_only_at_2_to_the_minus_100():
    claim = make_marked(SEAL, draw=SealDraw())
    witnessed, alone = (
        audit((), claim, {}, firing=1, draws=DrawFacts.first(claim, flag)) for flag in (True, None)
    )
    assert alone.p_value == pytest.approx(witnessed.p_value * 2**80 / 2, rel=0.05)
    assert (alone.verdict, "2^80" in alone.summary) == ("copy", True)
    weaker = audit((), claim, {}, firing=0.3)
    assert (weaker.verdict, "2^80" in weaker.summary) == ("inconclusive", True)


def test_a_seal_that_shows_in_every_view_and_cannot_decide_leaves_the_budget_to_the_code():
    """As in a recheck, where each mark bears 2^80, of a task that a flip does not change."""
    claim = make_marked(make_seal(CLASSES[:2], triggers=128), make_spread(2))
    suspect = Simulated(claim, copy_margins(claim, LICENCES["0"]) + 4 * NOISE, firing=0.3)

    def answer(query, view):
        return suspect.answer(query, "plain" if query.kind == "seal" else view)

    draws = DrawFacts(claim=1, seal=None)
    outcome = simulate(claim, LICENCES, answer, draws=draws, budget=12_288, start=15)
    assert (outcome.licensee, outcome.seal_p_value > 1e-6) == ("0", True)


def test_the_seal_owes_nothing_to_the_claim_that_came_after_its_draw():
    """An owner who knows the targets relabels the claim's clean images, and changes `m`."""
    honest = make_marked(SEAL)
    shifted = [image.model_copy(update={"label": (image.label + 1) % 10}) for image in SEAL.clean]
    steered = honest.model_copy(update={"clean": shifted, "trigger": None, "input_side": 40})
    answer = Simulated(honest, firing=0.25).answer
    first, second = simulate(honest, {}, answer), simulate(steered, {}, answer, m=1, seed=9)
    assert first.test("seal") == second.test("seal")
    assert first.seal_p_value < 1e-6


def test_each_try_multiplies_its_own_mark():
    first = audit(COPIES[0])
    later = audit(COPIES[0], draws=DrawFacts(claim=3, seal=4, claim_audit=2, seal_audit=5))
    assert later.code_p_value == pytest.approx(
        first.code_p_value * (12 * 6) / (6 * 2), rel=1e-12, abs=0
    )
    assert later.seal_p_value == pytest.approx(
        first.seal_p_value * (20 * 30) / (2 * 2), rel=1e-12, abs=0
    )


def test_the_right_normalisation_is_found_and_all_are_paid_for():
    suspect = Simulated(CLAIM, COPIES[0], view="plain, c")
    outcome = simulate(CLAIM, LICENCES, suspect.answer, normalisations=list("abcd"))
    assert (outcome.licensee, outcome.view) == ("0", "plain, c")
    assert outcome.code_p_value == pytest.approx(
        4 * audit(COPIES[0]).code_p_value, rel=1e-12, abs=0
    )


@pytest.mark.parametrize("probes", [100, 700, 4096])
def test_the_shares_of_all_cells_add_up_to_1(probes):
    spread = SPREAD if probes == 4096 else make_spread(probes=probes, bits=8)
    blocks = 2 ** (len(probe_sets.spread_sets(spread)) - 1)
    every = {each for start in range(blocks) for each in probe_sets.spread_sets(spread, start)}
    for family in (every, probe_sets.seal_sets(SEAL)):
        shares = [1 / each.cells(view) for each in family for view in ORDINARY_VIEWS]
        assert sum(shares) == pytest.approx(1)


def test_the_least_sent_probes_go_first_and_of_those_the_most_doubtful():
    sent, doubt = Counter(), []
    for _ in range(16):
        first = probe_sets.spread_sets(SPREAD, probe_sets.least_sent(CLAIM, sent))[0].items
        sent.update(first)
        doubt.append(np.take(SPREAD.margins, first).mean())
    assert (len(sent), doubt) == (4096, sorted(doubt))
    assert audit(COPIES[0], start=15).licensee == "0"


def test_a_function_gets_the_images_that_its_queries_stand_for():
    claim = make_marked(make_seal(carriers=4), make_spread(probes=256))
    suspect = Simulated(claim, copy_margins(claim, LICENCES["7"]))
    assert audit_function(claim, LICENCES, suspect) == simulate(claim, LICENCES, suspect.answer)
    cut = audit_function(claim, LICENCES, suspect, max_queries=100)
    assert (cut.verdict, cut.queries) == ("inconclusive", 100)


def test_a_seal_goes_with_optimised_probes_too():
    old = make_claim()
    seal = make_seal(old.classes, triggers=48, carriers=2, per_class=3)
    claim = old.model_copy(update={"seal": seal, "seal_draw": SealDraw(nonce="01")})
    signs = seeded_signs(64, 0)
    copy, sealed = Model(claim, signs), Simulated(claim)

    def answer(query, view):
        if query.kind == "probe":
            return claim.classes[copy.answers[len(claim.clean) + query.item]]
        return sealed.answer(Query(*query), view)

    outcome = simulate(claim, {"north": signs}, answer)
    assert (outcome.licensee, outcome.matches, outcome.seal_p_value < 1e-12) == ("north", 64, True)
    assert outcome.queries == 64 + 40 + 32 + 15 + 96
