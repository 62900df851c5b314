import torch
from hypothesis import given
from hypothesis import strategies as st

from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings import MAPPINGS
from wvprompt.prompting.mappings.base import Observations


def fit(kind, counts, **recipe):
    seen = Observations(len(counts), len(counts[0]))
    seen.counts += torch.tensor(counts)
    return MAPPINGS[kind].fit(seen, Recipe(**recipe))


def test_flm_gives_a_contested_source_to_the_class_that_wants_it_most():
    # Source 1 is the favourite of classes 0 and 2. Class 2 wins it with 9, so class 0 falls back
    # on source 3 with 5, which class 1 also wanted with 4. Class 1 is left with source 0.
    counts = [[1, 3, 0], [8, 0, 9], [0, 2, 7], [5, 4, 0]]
    assert fit("flm", counts)["sources"].tolist() == [3, 0, 1]


def test_flm_breaks_ties_by_the_lowest_source_then_the_lowest_target():
    assert fit("flm", [[0, 0], [4, 4], [4, 4]])["sources"].tolist() == [1, 2]


@given(st.lists(st.lists(st.integers(0, 3), min_size=4, max_size=4), min_size=4, max_size=7))
def test_flm_is_the_greedy_matching(counts):
    cells = sorted((-n, s, t) for s, row in enumerate(counts) for t, n in enumerate(row))
    chosen = {}
    for _, source, target in cells:
        if target not in chosen and source not in chosen.values():
            chosen[target] = source
    assert fit("flm", counts)["sources"].tolist() == [chosen[t] for t in range(4)]


def test_rlm_is_the_first_classes_or_a_seeded_choice():
    counts = [[0] * 5] * 100
    assert fit("rlm", counts, first_classes=True)["sources"].tolist() == [0, 1, 2, 3, 4]
    one, same, other = (fit("rlm", counts, seed=seed)["sources"].tolist() for seed in (1, 1, 2))
    assert one == same != other
    assert len(set(one)) == 5


def test_blm_follows_its_formula():
    # Rows over their sum plus one: [3/5, 1/5] and [0, 1/2]. Then each column sums to one.
    weight = fit("blm", [[3, 1], [0, 1]])["weight"]
    assert torch.allclose(weight, torch.tensor([[1, 0], [2 / 7, 5 / 7]]))


def test_linear_separates_classes_that_share_their_top_source():
    torch.manual_seed(0)
    labels = torch.arange(300) % 3
    logits = torch.randn(300, 20) / 4 + torch.eye(20)[0] * 9 + 2 * torch.eye(20)[labels + 1]
    seen = Observations(20, 3)
    seen.keep(logits[:200], labels[:200])
    mapping = MAPPINGS["linear"].fit(seen, Recipe())
    assert ((logits[200:] @ mapping["weight"].T + mapping["bias"]).argmax(1) == labels[200:]).all()
