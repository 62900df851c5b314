"""The course of an audit: one round of queries for each view, until one decides."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from wvprompt.audit.plan import Plan, Query
from wvprompt.audit.views import VIEWS, View
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.reading import Licences, read
from wvprompt.evidence.statistics import ALPHA
from wvprompt.evidence.verdict import judge


@dataclass(frozen=True)
class Round:
    view: View
    normalisation: str | None = None  # Only for a suspect that takes floating-point tensors.

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.view.name, self.normalisation]))


@dataclass(frozen=True)
class Replies:
    labels: Mapping[Query, str]
    sent: int
    problem: str | None = None  # Why queries got no label.
    final: bool = False  # No later round can be sent.


def rounds_for(normalisations: Sequence[str] = ()) -> list[Round]:
    return [Round(view, name) for view in VIEWS for name in list(normalisations) or [None]]


def conduct(
    plan: Plan,
    licences: Licences,
    ask: Callable[[Round], Replies],
    rounds: Sequence[Round],
    licensed_here: Callable[[], Collection[str]] = tuple,
) -> Outcome:
    """Stopping early is sound because every p-value is multiplied by all of the `rounds`."""
    _check(licences, len(plan.claim.probes), plan.claim.licence_cap)
    readings, sent, problem = [], 0, None
    for current in rounds:
        replies = ask(current)
        readings.append(read(plan, current.name, replies.labels, licences, len(rounds)))
        sent, problem = sent + replies.sent, replies.problem or problem
        if readings[-1].p_value <= ALPHA or replies.final:
            break
    return judge(
        readings,
        queries=sent,
        problem=problem,
        complete=len(readings) == len(rounds),
        licensed_here=licensed_here(),
    )


def _check(licences: Licences, bits: int, cap: int) -> None:
    if len(licences) > cap:
        raise InvalidInputError(f"{len(licences)} licences are more than the claim's cap of {cap}.")
    for licensee, signs in licences.items():
        if len(signs) != bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"The licence of {licensee!r} needs {bits} signs of +1 or -1.")
