"""What an outcome tells its reader, and what it must not."""

import random

import pytest

from tests.audit.test_proof import CLAIM, PLAN, SIGNS, answers, audit
from tests.claiming import NAMES, seeded_signs
from wvprompt.audit.rounds import Rounds
from wvprompt.evidence.verdict import for_grantee


def agreeing(matches, seed):
    """Signs that agree with `SIGNS` in so many places."""
    places = set(random.Random(seed).sample(range(128), matches))
    return [sign if j in places else -sign for j, sign in enumerate(SIGNS)]


def cut_short(queries, licensed_here=None):
    rounds, labels = Rounds(PLAN, {"north": SIGNS}), answers(CLAIM, SIGNS)
    rounds.record(next(iter(rounds)), {query: labels[query] for query in queries})
    rounds.problem = "the budget"
    return rounds.outcome(len(queries), licensed_here)


@pytest.mark.parametrize(
    ("matches", "verdict"), [(60, "no_evidence"), (95, "inconclusive"), (110, "copy")]
)
def test_an_outcome_is_the_same_for_all_codes_that_match_as_often(matches, verdict):
    """So nothing in it can tell a reader which of them is the licence's."""
    labels = answers(CLAIM, SIGNS)
    licences = [{"north": agreeing(matches, n), "south": agreeing(50 + n, n)} for n in range(5)]
    outcomes = [audit(labels, drawn) for drawn in licences]
    assert (outcomes[0].verdict, outcomes[0].matches) == (verdict, matches)
    assert outcomes == outcomes[:1] * 5


def test_a_suspect_that_names_each_image_finds_none_of_its_labels():
    labels = {query: f"image-{place}" for place, query in enumerate(PLAN.queries)}
    outcomes = [audit(labels, {"north": seeded_signs(128, seed)}) for seed in range(2)]
    assert outcomes[0] == outcomes[1]
    assert not any(text in outcomes[0].model_dump_json() for text in ["image-", *NAMES])


@pytest.mark.parametrize("probes", [1, 128])
def test_a_grantee_learns_nothing_of_the_signs_from_a_match_that_is_chance(probes):
    """Answering one probe at a time would otherwise read a code bit by bit."""

    def outcome(seed):
        rounds = Rounds(PLAN, {"north": seeded_signs(128, 100 + seed)})
        for number, current in enumerate(rounds):
            labels = answers(CLAIM, seeded_signs(128, number))
            rounds.record(
                current, {q: a for q, a in labels.items() if q.kind != "probe" or q.item < probes}
            )
        return rounds.outcome(800)

    outcomes = [outcome(seed) for seed in range(8)]
    assert len({found.view for found in outcomes}) > 1
    assert len({for_grantee(found).model_dump_json() for found in outcomes}) == 1


def test_a_grantee_is_told_of_a_match_that_stands_out():
    for matches in (95, 128):
        outcome = audit(answers(CLAIM, SIGNS), {"north": agreeing(matches, 0)})
        assert for_grantee(outcome).model_dump() == outcome.model_dump()


@pytest.mark.parametrize("sent", [0, 1, 50, 120, 150])
def test_counts_are_out_of_what_was_sent_and_answered(sent):
    queries = PLAN.queries[:sent]
    outcome = cut_short(queries)
    probes, clean, triggered = (
        {query.item for query in queries if query.kind == kind}
        for kind in ("probe", "clean", "triggered")
    )
    code = outcome.counts("licence_code")
    assert code["matches"] <= code["answered"] == code["sent"] == len(probes)
    assert outcome.counts("same_task") == {"right": len(clean), "images": len(clean)}
    assert outcome.counts("flips")["samples"] == len(clean & triggered)
    assert "of 128" not in outcome.summary


def test_a_summary_tells_unsent_from_unanswered_and_rounds_its_bound_up():
    assert "stopped early, with labels for 50 of the 50" in cut_short(PLAN.queries[:50]).summary
    assert "no label: 800 of 800" in audit(dict.fromkeys(PLAN.queries), {"north": SIGNS}).summary
    whole = cut_short(PLAN.queries)
    assert 4.81e-35 < whole.p_value < 4.82e-35
    assert "at most 4.9e-35." in whole.summary


def test_a_licence_whose_urls_are_not_known_accuses_nobody():
    outcome = cut_short(PLAN.queries, {"north": None})
    assert (outcome.verdict, outcome.authorised) == ("copy", None)
    assert "Do not act on this audit" in outcome.summary
