"""Predicts how many queries the steps of `audit.rounds` can take, before any is sent."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from wvprompt.audit import rounds
from wvprompt.claims import probe_sets
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Plan
from wvprompt.claims.views import ORDINARY_VIEWS, VIEWS


class Sizes(BaseModel):
    """The counts of a claim's images, which alone decide an audit's cost. No count is secret."""

    version: Literal[1] = 1
    in_steps: bool
    default_budget: int
    clean: int
    samples: int
    probes: int  # Optimised probes.
    seal_clean: int  # The seal's clean images that are not among the claim's own.
    # The sizes of the seal's and the code's probe sets, when starting at block 0 (the largest).
    seal_looks: list[int]
    spread_looks: list[int]
    trained: bool = False

    @classmethod
    def of(cls, claim: Claim) -> Self:
        plan = Plan(claim, len(claim.clean), 0)
        kinds = Counter(query.kind for query in plan.queries)
        marks = probe_sets.sets_of(claim)
        return cls(
            in_steps=claim.in_steps,
            default_budget=rounds.default_budget(claim),
            clean=kinds["clean"],
            samples=kinds["triggered"],
            probes=kinds["probe"],
            seal_clean=len(set(plan.seal_clean) - set(plan.queries)),
            seal_looks=[len(each.items) for each in marks.get("seal", [])],
            spread_looks=[len(each.items) for each in marks.get("probe", [])],
            trained=claim.trained is not None,
        )


class Cost(NamedTuple):
    """How many images an audit sends, ignoring its budget."""

    least: int  # The first round, and the triggered samples.
    to_clear: int  # The most that it takes to clear an independent API.
    most: int


def cost(sizes: Sizes, m: int, *, licensed: bool, normalisations: int = 1) -> Cost:
    """Count an audit's images. A trained or spread code is sent only if the claim is `licensed`."""
    plain = sizes.clean + min(m, sizes.samples) + sizes.probes
    every_view = plain * len(VIEWS) * normalisations
    if not sizes.in_steps:
        return Cost(plain, every_view, every_view)

    if sizes.trained:
        return _of_trained(sizes, plain, normalisations) if licensed else Cost(plain, plain, plain)

    seal, code = sizes.seal_looks or [0], (licensed and sizes.spread_looks) or [0]
    least = plain + sizes.seal_clean + seal[0] + code[-1] // 2 ** (len(code) - 1)

    ranking, views = rounds.count_ranking_probes(code[-1]), len(ORDINARY_VIEWS)
    always = (every_view if sizes.probes else plain) + sizes.seal_clean
    always += _to_rank(ranking, views, rounds.SPREAD_RANKING)
    if normalisations > 1:
        each = sizes.clean + min(ranking, rounds.NORMALISATION_PROBES)
        always += normalisations * each - sizes.clean
    seal_views = sum(view.is_exact for view in ORDINARY_VIEWS) + 1 if ranking else views
    seal_to_clear = (seal_views - 1) * seal[0] + _largest(seal, rounds.LARGEST_UNPROMISING_SEAL)
    code_to_clear = 2 * code[0] + _largest(code, rounds.LARGEST_NEEDED)
    whole_code = _largest(code, rounds.LARGEST_BEFORE_RANKING) + 2 * code[0] + code[-1]
    whole_seal = (seal_views - 2) * seal[0] + 2 * seal[-1]
    return Cost(least, always + seal_to_clear + code_to_clear, always + whole_seal + whole_code)


def _of_trained(sizes: Sizes, plain: int, normalisations: int) -> Cost:
    seal, code = sizes.seal_looks or [0], sizes.spread_looks or [0]
    ranking, whole = seal[-1] or code[-1], seal[-1] + code[-1]
    # Views are ranked on the marks' own probes, so the best views then need only the unsent ones.
    last_size, best_views = rounds.TRAINED_RANKING[-1]
    most = plain + whole + _to_rank(ranking, len(ORDINARY_VIEWS) - 1, rounds.TRAINED_RANKING)
    most += best_views * (whole - min(last_size, ranking))
    most += (normalisations - 1) * (sizes.clean + min(ranking, rounds.NORMALISATION_PROBES))
    return Cost(plain + seal[0] + code[0], most, most)


def _to_rank(probes: int, views: int, stages: Sequence[tuple[int, int]]) -> int:
    """Count the queries needed to rank `views` views, with at most `probes` probes in each."""
    total, had = 0, 0
    for size, kept in stages:
        total += views * (min(size, probes) - had)
        had, views = min(size, probes), kept
    return total


def _largest(sizes: Sequence[int], limit: int) -> int:
    return max((size for size in sizes if size <= limit), default=sizes[0])
