"""Decides what an audit sends next, from the answers so far.

The p-value allows for every cell in advance (see `claims.probe_sets`), so no choice here can make
it unsound. The same answers give the same choices, which is how an audit resumes. `audit.cost`
counts what these steps can send, so change the two together.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Kind, Plan, Query
from wvprompt.claims.probe_sets import Mark, by_margin, sets_of
from wvprompt.claims.views import ORDINARY_VIEWS, PLAIN, VIEWS, View
from wvprompt.evidence import bounds
from wvprompt.evidence.background import read_background
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.reading import Labels, Licences, MarkReader, MarkResult
from wvprompt.evidence.statistics import ALPHA, UNTIL
from wvprompt.evidence.verdict import Results, judge

# Views are ranked in stages, by how well a few probes are answered in each. A stage is a pair: how
# many probes each view gets, and how many views go on to the next stage.
TRAINED_RANKING = ((86, 4), (256, 2))
UNMISTAKABLE = 0.9  # If this share of the seal's probes match in a view, no other is tried.
NORMALISATION_PROBES = 96  # The number of probes on which each normalisation is ranked.

# The constants below are for a spread code and a seal of triggers. Several views pass each stage,
# because a prompt trained on rotated images ties in some, and the favoured plain view takes a slot.
SPREAD_RANKING = ((48, 6), (96, 3), (192, 2))
LARGEST_BEFORE_RANKING = 1024  # The code's largest set while a better view may exist.
LARGEST_UNPROMISING_SEAL = 512  # The seal's largest set where no view is promising.
LARGEST_NEEDED = 2048  # An audit that cannot afford larger sets still counts as complete.


def default_budget(claim: Claim) -> int:
    """The default query budget. It is highest for claims that are sent whole in every view."""
    if claim.trained:
        return 4_096
    return 50_000 if claim.probes or not claim.in_steps else 8_192


def count_ranking_probes(probes: int) -> int:
    """How many of a spread code's highest-margin probes (the last to be randomised) rank views."""
    return min(probes - probes // 2, max(probes // 8, SPREAD_RANKING[-1][0]))


@dataclass(frozen=True)
class Round:
    """Queries that are sent together."""

    view: View
    normalisation: str | None = None  # Only for a suspect that takes floating-point tensors.
    queries: Sequence[Query] = ()
    read: Callable[[], None] = field(default=lambda: None, repr=False)  # Tests their answers.

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.view.name, self.normalisation]))


def view_of(round_name: str) -> View:
    return next(v for v in (*VIEWS, *ORDINARY_VIEWS) if v.name == round_name.partition(",")[0])


class Rounds:
    """An audit's rounds. Iterate, and `record` each round before taking the next. Break to stop.

    `start` is the index of the first block of probes. The audit goes on until p is at most `until`.

    `choices` counts the ways in which the owner could have described the suspect's request and
    reply. It multiplies the p-value of every cell that is read after it is set.
    """

    def __init__(
        self,
        plan: Plan,
        licences: Licences,
        *,
        draws: DrawFacts | None = None,
        budget: int | None = None,
        until: float = UNTIL,
        start: int = 0,
    ) -> None:
        self._plan, self.claim = plan, (claim := plan.claim)
        self._reader = MarkReader(plan, licences, draws or DrawFacts.first(claim))
        self._budget, self._until = budget or default_budget(claim), until
        self.choices = 1
        self.problem: str | None = None  # Why the audit stopped early, or why queries failed.
        self.offer(())
        self._rng = random.Random(plan.seed)
        is_drawn = {"probe": licences, "seal": claim.seal or self._reader.seal_signs}
        self._sets = {m: each for m, each in sets_of(claim, start).items() if is_drawn[m]}
        self._ranking_probes: list[Query] = []
        if claim.trained and self._sets:
            mark: Mark = "seal" if "seal" in self._sets else "probe"
            items = dict.fromkeys(item for each in self._sets[mark] for item in each.items)
            self._ranking_probes = [Query(mark, item) for item in items]
        elif claim.spread and licences:
            highest = by_margin(claim.spread)[-count_ranking_probes(len(claim.spread.pngs)) :]
            self._ranking_probes = self._shuffled(Query("probe", item) for item in highest.tolist())

        self._labels = defaultdict[str, dict[Query, str | None]](dict)
        self._planned, self._answered = Counter[tuple[str, Kind]](), Counter[tuple[str, Kind]]()
        self._tested = defaultdict[tuple[Mark, View], list[MarkResult]](list)
        self._found, self._lacked_budget = Results(), False

    def offer(self, normalisations: Sequence[str], only: str | None = None) -> None:
        """Before the first round, name the normalisations that the suspect may want.

        Trying `only` one of them saves queries, but all of them still multiply the p-value.
        """
        self._normalisations_offered = len(normalisations) or 1
        tried = [only] if only and only in normalisations else normalisations
        self._normalisations: Sequence[str | None] = tried or [None]
        self._normalisation = self._normalisations[0]

    @property
    def _owners_choices(self) -> int:
        return self._normalisations_offered * self.choices

    def __iter__(self) -> Iterator[Round]:
        if not self.claim.in_steps:
            yield from self._optimised()
        else:
            if len(self._normalisations) > 1:
                yield from self._choose_normalisation()
            yield self._first_round()
            yield from self._trained() if self.claim.trained else self._spread_and_triggers()
            yield from self._triggered()
        self._found.complete = not self._lacked_budget

    def record(self, current: Round, labels: Labels) -> None:
        """Store a round's answers and test them. A query missing from `labels` was not sent."""
        sent = {query: labels[query] for query in current.queries if query in labels}
        self._labels[current.name] |= sent
        self._planned.update((current.name, query.kind) for query in current.queries)
        self._answered.update((current.name, q.kind) for q in sent if sent[q] is not None)
        self._found.sent += len(sent)
        current.read()

    def outcome(
        self,
        queries: int,
        licensed_here: Mapping[str, bool | None] | None = None,
        listed: bool | None = None,
    ) -> Outcome:
        found, problem = self._found, self.problem
        if not found.backgrounds:  # The audit stopped while choosing a normalisation.
            self.record(self._first_round(), {})
        found.codes = found.codes or [self._reader.no_code()]
        found.answered = self._answered.total()
        found.worst_share = min(self._answered[key] / n for key, n in self._planned.items())
        if self._lacked_budget:
            problem = problem or f"its budget of {self._budget:,} queries is too small to go on"
        return judge(found, queries, problem, licensed_here or {}, listed)

    def _optimised(self) -> Iterator[Round]:
        """Send everything in each view until one gives `copy`. `until` plays no part here."""
        for view in VIEWS:
            for normalisation in self._normalisations:
                name = Round(view, normalisation).name

                def read(name: str = name) -> None:
                    labels, views = self._labels[name], len(VIEWS) * self._owners_choices
                    self._found.codes.append(self._reader.probes(name, labels, views))
                    self._found.backgrounds.append(read_background(self._plan, name, labels))

                yield Round(view, normalisation, self._unsent(name, self._plan.queries), read)
                if self._found.codes[-1].p_value <= ALPHA:
                    return

    def _trained(self) -> Iterator[Round]:
        """The steps for trained marks after the first round, which alone finds an unchanged copy.

        1. The rest of the code in the plain view, and then the rest of the seal.
        2. A few probes in each of the other views, to rank them.
        3. The code in the two best views, and then the seal.

        The steps stop once the code's p-value reaches `until`, so as to reveal few probes.
        """
        deciding = self._found.codes if "probe" in self._sets else self._found.seals

        def grow(views: Sequence[View]) -> Iterator[Round]:
            for mark, view in product(self._sets, views):
                if _best_p(deciding) > self._until:
                    yield from self._grow(mark, view)

        yield from grow([PLAIN])  # 1
        if self._sets and _best_p(deciding) > self._until:
            best = yield from self._rank_trained()  # 2
            yield from grow(best)  # 3

    def _rank_trained(self) -> Generator[Round, None, list[View]]:
        """Rank the views, and return those in which the marks are worth testing, best first."""
        remaining = list(ORDINARY_VIEWS)
        for size, kept in TRAINED_RANKING:
            probes, scores = self._ranking_probes[:size], {}
            for view in remaining:
                if not self._can_afford(current := self._round(view, probes)):
                    break
                yield current
                scores[view] = self._agreement(view, probes)
                if "seal" in self._sets and scores[view] >= UNMISTAKABLE * len(probes):
                    return [view]
            scores.pop(PLAIN, None)  # The plain view has already been read in full.
            remaining = sorted(scores, key=lambda view: -scores[view])[:kept]
        return remaining

    def _triggered(self) -> Iterator[Round]:
        """Send the triggered samples. They decide no verdict, so they get the leftover budget."""
        samples = [query for query in self._plan.queries if query.kind == "triggered"]
        unsent = self._unsent(self._name(PLAIN), samples)[: self._budget - self._found.sent]
        if unsent:
            yield self._round(PLAIN, unsent, self._read_background)

    def _read_background(self) -> None:
        plain = read_background(self._plan, self._name(PLAIN), self._labels_in(PLAIN))
        self._found.backgrounds[:1] = [plain]

    def _choose_normalisation(self) -> Iterator[Round]:
        clean = [query for query in self._plan.queries if query.kind == "clean"]
        probes, scores = self._ranking_probes[:NORMALISATION_PROBES], {}
        for normalisation in self._normalisations:
            self._normalisation = normalisation
            yield self._round(PLAIN, clean + probes)
            task = read_background(self._plan, "", self._labels_in(PLAIN)).task
            scores[normalisation] = task.counts["right"] + self._agreement(PLAIN, probes)
        self._normalisation = max(scores, key=scores.__getitem__)

    def _first_round(self) -> Round:
        def read() -> None:
            self._read_background()
            for mark in self._sets:
                self._read(mark, PLAIN)

        marked = [Query(mark, item) for mark, each in self._sets.items() for item in each[0].items]
        ordinary = [query for query in self._plan.queries if query.kind != "triggered"]
        return self._round(PLAIN, [*ordinary, *self._plan.seal_clean, *marked], read)

    def _agreement(self, view: View, probes: Sequence[Query]) -> float:
        """How many of these probes got the answer that a copy would give in the right view."""
        meaning, labels = self._reader.meaning(self._labels_in(PLAIN)), self._labels_in(view)
        if self.claim.trained:
            return sum(meaning.class_of(labels.get(q)) in self._expected(q) for q in probes)
        if (spread := self.claim.spread) is None:
            return 0
        score = 0
        for query in probes:
            pair = spread.plus[query.item], spread.minus[query.item]
            answer = meaning.class_of(labels.get(query))
            score += answer == pair[spread.margins[query.item] < 0]
            # A pirate may give either of the two classes, but a third counts against the view.
            score -= answer not in (*pair, None)
        return score

    def _expected(self, probe: Query) -> Sequence[int]:
        """The classes that count as agreement when views are ranked.

        A suspect sees which view is chosen, so the choice must not depend on a licence's signs. It
        may depend on the seal's signs: every copy shows them, and they cannot frame a licensee.
        """
        trained = self.claim.trained
        assert trained
        place = trained.place(*probe)
        pair = trained.minus[place], trained.plus[place]
        return [pair[self._reader.seal_signs[probe.item] > 0]] if probe.kind == "seal" else pair

    def _grow(
        self, mark: Mark, view: View, largest: int | None = None, *, first_only: bool = False
    ) -> Iterator[Round]:
        """Send ever larger sets of a mark's probes in this view, until p reaches `until`."""
        so_far = self._found.seals if mark == "seal" else self._found.codes
        untested = self._sets[mark][len(self._tested[mark, view]) : 1 if first_only else None]
        for probe_set in untested:
            size = len(probe_set.items)
            if _best_p(so_far) <= self._until or size > (largest or size):
                return
            queries = [Query(mark, item) for item in probe_set.items]
            current = self._round(view, queries, lambda: self._read(mark, view))
            if not self._can_afford(current, needed=size <= LARGEST_NEEDED):
                return
            yield current

    def _read(self, mark: Mark, view: View) -> None:
        probe_set = self._sets[mark][len(self._tested[mark, view])]
        labels, clean = self._labels_in(view), self._labels_in(PLAIN)
        cells = probe_set.cells(view) * self._owners_choices
        result = self._reader.read(mark, self._name(view), probe_set, labels, clean, cells)
        self._tested[mark, view].append(result)
        (self._found.seals if mark == "seal" else self._found.codes).append(result)

    def _can_afford(self, *rounds: Round, needed: bool = True) -> bool:
        cost = sum(len(current.queries) for current in rounds)
        affordable = self._found.sent + cost <= self._budget
        self._lacked_budget |= needed and not affordable
        return affordable

    def _round(
        self, view: View, queries: Iterable[Query], read: Callable[[], None] = lambda: None
    ) -> Round:
        unsent = self._shuffled(self._unsent(self._name(view), queries))
        return Round(view, self._normalisation, unsent, read)

    def _unsent(self, name: str, queries: Iterable[Query]) -> list[Query]:
        return [query for query in dict.fromkeys(queries) if query not in self._labels[name]]

    def _shuffled(self, queries: Iterable[Query]) -> list[Query]:
        self._rng.shuffle(shuffled := list(queries))
        return shuffled

    def _name(self, view: View) -> str:
        return Round(view, self._normalisation).name

    def _labels_in(self, view: View) -> Labels:
        return self._labels[self._name(view)]

    # The remaining methods serve only the second release's marks.

    def _spread_and_triggers(self) -> Iterator[Round]:
        """The steps after the first round, for a spread code or a seal of triggers.

        1. Optimised probes, if the claim has them.
        2. More of whichever mark is promising in the plain view.
        3. A few probes in each view, to rank them.
        4. The seal in the other views, unless it has decided.
        5. The code in the two best views, and then the rest of the budget on one view.
        """
        if self.claim.probes:  # 1
            yield from self._optimised()
            if _best_p(self._found.codes) <= ALPHA:
                return

        if self._is_promising("probe", PLAIN):  # 2
            yield from self._grow("probe", PLAIN, LARGEST_BEFORE_RANKING)
        if _best_p(self._found.codes) <= self._until:
            return
        if self._is_promising("seal", PLAIN):
            yield from self._grow("seal", PLAIN)

        ranked = yield from self._rank_spread()  # 3
        if "seal" in self._sets and _best_p(self._found.seals) > ALPHA:  # 4
            yield from self._find_seal(ranked)
        if "probe" in self._sets:  # 5
            for view in ranked[:2]:
                yield from self._grow("probe", view, first_only=True)
            yield from self._grow("probe", self._most_promising("probe") or ranked[0])

    def _rank_spread(self) -> Generator[Round, None, list[View]]:
        """Rank all views, best first, by how many probes get the class their margin favours."""
        ranked = list(ORDINARY_VIEWS)
        remaining = len(ranked)
        for size, kept in SPREAD_RANKING if self._ranking_probes else ():
            probes = self._ranking_probes[:size]
            if not self._can_afford(*(self._round(view, probes) for view in ranked[:remaining])):
                break
            for view in ranked[:remaining]:
                yield self._round(view, probes)
            # Another view must beat the plain one by more than luck would.
            scores = {view: self._agreement(view, probes) for view in ranked[:remaining]}
            scores[PLAIN] = scores.get(PLAIN, 0) + len(probes) ** 0.5 / 2
            ranked[:remaining] = sorted(ranked[:remaining], key=lambda view: -scores[view])
            remaining = kept
        return ranked

    def _find_seal(self, ranked: list[View]) -> Iterator[Round]:
        """Try the seal's first set in each view, and larger sets only in the best."""
        # A seal survives small crops and turns, so such a view is tried only if it ranked first.
        for view in ranked:
            if view.is_exact or view == ranked[0] or not self._ranking_probes:
                yield from self._grow("seal", view, first_only=True)
                if _best_p(self._found.seals) <= ALPHA:
                    return
        if best := self._most_promising("seal"):
            yield from self._grow("seal", best)
            return
        yield from self._grow("seal", ranked[0], LARGEST_UNPROMISING_SEAL)
        if self._is_promising("seal", ranked[0]):
            yield from self._grow("seal", ranked[0])

    def _is_promising(self, mark: Mark, view: View) -> bool:
        """Whether the mark matches in this view clearly better than guessing would.

        A suspect sees what is sent next, so letting weaker results steer would leak the draw.
        """
        return any(
            bounds.chance(test) * test.counts.get("licence_cap", 1) <= bounds.SUGGESTIVE
            for test in (result.test for result in self._tested[mark, view])
        )

    def _most_promising(self, mark: Mark) -> View | None:
        """The best promising view, judged by each view's first set, since those are of one size."""
        promising = [view for view in ORDINARY_VIEWS if self._is_promising(mark, view)]
        return min(promising, key=lambda view: self._tested[mark, view][0].rank, default=None)


def _best_p(results: Iterable[MarkResult]) -> float:
    return min((result.p_value for result in results), default=1)
