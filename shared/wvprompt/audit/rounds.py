"""An audit sends one round of queries for each view, until one decides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from wvprompt.claims.plan import Plan
from wvprompt.claims.views import VIEWS, View
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.reading import Labels, Licences, Reading, read
from wvprompt.evidence.statistics import ALPHA
from wvprompt.evidence.verdict import judge


@dataclass(frozen=True)
class Round:
    view: View
    normalisation: str | None = None  # Only for a suspect that takes floating-point tensors.

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.view.name, self.normalisation]))


def view_of(round_name: str) -> View:
    return next(view for view in VIEWS if view.name == round_name.partition(",")[0])


class Rounds:
    """Every p-value is multiplied by all the rounds there could be, so stopping early is sound.

    Choosing `only` one of the `normalisations` saves queries, and leaves that multiplier as it is.
    """

    def __init__(
        self,
        plan: Plan,
        licences: Licences,
        normalisations: Sequence[str] = (),
        only: str | None = None,
    ) -> None:
        _check(licences, len(plan.claim.probes), plan.claim.licence_cap)
        self._plan, self._licences = plan, licences
        names: Sequence[str | None] = normalisations or [None]
        self._views = len(VIEWS) * len(names)
        chosen = [only] if only and only in names else names
        self._rounds = [Round(view, name) for view in VIEWS for name in chosen]
        self._readings: list[Reading] = []

    def __iter__(self) -> Iterator[Round]:
        """`record` each before taking the next."""
        for current in self._rounds:
            yield current
            if self._readings[-1].p_value <= ALPHA:
                return

    def record(self, current: Round, labels: Labels) -> None:
        self._readings.append(read(self._plan, current.name, labels, self._licences, self._views))

    def outcome(
        self,
        queries: int,
        problem: str | None = None,
        licensed_here: Mapping[str, bool | None] | None = None,
    ) -> Outcome:
        return judge(
            self._readings,
            queries=queries,
            problem=problem,
            complete=len(self._readings) == len(self._rounds),
            licensed_here=licensed_here or {},
        )


def _check(licences: Licences, bits: int, cap: int) -> None:
    if len(licences) > cap:
        raise InvalidInputError(f"{len(licences)} licences are more than the claim's cap of {cap}.")
    for licensee, signs in licences.items():
        if len(signs) != bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"The licence of {licensee!r} needs {bits} signs of +1 or -1.")
