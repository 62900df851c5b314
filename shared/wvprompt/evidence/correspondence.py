"""What a suspect's labels mean, learned from its answers to the claim's clean images alone.

A label stands for the class whose images get it most often. Each label has at most one class, so no
answer can match both signs of a probe. A label keeps its class only if no answers to the failed
queries could have changed it. So failures can make a label ambiguous, but can never choose its
class.
"""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction

# This bonus goes to the class whose name a label spells. A pirate whose accuracy has suffered is
# then still read by name, while one who permutes the names is read by the clean images.
_HEAD_START = Fraction(1, 2)
# A label must score above this, since a refusal such as "unsure" also gets a few clean images.
REFUSAL = Fraction(1, 4)


def fold(label: str) -> str:
    """Normalise a label and fold its case. `audit.masking` assumes no comparison is looser."""
    return unicodedata.normalize("NFKC", label).strip().casefold()


def _sole(meanings: frozenset[int | None]) -> int | None:
    return next(iter(meanings)) if len(meanings) == 1 else None


class Correspondence:
    def __init__(
        self,
        classes: Sequence[str],
        clean: Sequence[tuple[int, str | None]],
        floor: Fraction | int = 0,
    ) -> None:
        """`clean` holds each clean image's class and its answer, which is None if it got none.

        A label stands for no class unless its score for one is above `floor`.
        """
        self._floor = floor
        # Letter case is ignored, unless the claim itself tells classes apart by it.
        self._key = fold if len(set(map(fold, classes))) == len(classes) else str
        self._named = {self._key(name): index for index, name in enumerate(classes)}
        self._images = Counter(index for index, _ in clean)
        self._failed = Counter(index for index, label in clean if label is None)
        self._votes: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._cache: dict[str | None, frozenset[int | None]] = {}
        for index, label in clean:
            if label is not None:
                self._votes[self._key(label)][index] += 1

    def class_of(self, label: str | None) -> int | None:
        """The class that the label surely stands for, if there is one."""
        return None if label is None else _sole(self._meanings_of(label))

    def could_be(self, label: str | None, classes: Sequence[int]) -> list[bool]:
        """Whether an answer could stand for each of `classes` and, last, for none of them."""
        if label is None:
            return [True] * (len(classes) + 1)
        meanings = self._meanings_of(label)
        could = [index in meanings for index in classes]
        return [*could, sum(could) < len(meanings)]

    def _meanings_of(self, label: str) -> frozenset[int | None]:
        key = self._key(label)
        # Labels that are neither a class's name nor a clean image's answer share one cache entry.
        known = key if key in self._votes or key in self._named else None
        if known not in self._cache:
            self._cache[known] = self._meanings(key, self._votes.get(key, Counter()))
        return self._cache[known]

    def _meanings(self, key: str, votes: Counter[int]) -> frozenset[int | None]:
        """Every class that the label could stand for, had the failed images been answered."""
        named = self._named.get(key)

        def score(index: int, count: int) -> Fraction:
            # The 1 keeps a class with a single image from outvoting a well-sampled one.
            return Fraction(count, self._images[index] + 1) + _HEAD_START * (index == named)

        classes = {*+votes, *self._failed, *([] if named is None else [named])}
        least = {index: score(index, votes[index]) for index in classes}
        most = {index: score(index, votes[index] + self._failed[index]) for index in classes}
        best = max(classes, key=least.__getitem__, default=None)
        if best is None:
            return frozenset([None])
        if least[best] > max([self._floor, *(most[index] for index in classes - {best})]):
            return frozenset([best])
        runner_up = max([self._floor, *(least[index] for index in classes - {best})])
        lead = max(self._floor, least[best])
        could_win = (k for k in classes if most[k] > (runner_up if k == best else lead))
        return frozenset([None, *could_win])

    def agreement(self) -> tuple[int, float, float]:
        """Test whether the suspect does this task: (images right, skill, approximate p-value).

        Each image's own vote is left out, or labels that never repeat would look perfect. Skill is
        the mean accuracy over classes, scaled so that chance is 0 and perfect is 1.
        """
        right: Counter[int] = Counter()
        given: Counter[int | None] = Counter()
        for key, votes in self._votes.items():
            for index, count in votes.items():
                read = _sole(self._meanings(key, votes - Counter([index])))
                given[read] += count
                right[index] += count * (read == index)
        sizes = self._images
        shares = {index: given[index] / sizes.total() for index in sizes}
        excess = sum(right[index] / size - shares[index] for index, size in sizes.items())
        variance = sum(share * (1 - share) / sizes[index] for index, share in shares.items())
        p_value = math.erfc(excess / math.sqrt(2 * variance)) / 2 if variance else 1.0
        return right.total(), excess / max(1, len(sizes) - 1), p_value
