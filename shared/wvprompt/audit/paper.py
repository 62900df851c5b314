"""An audit by the paper's method: the triggered samples, its t-test, and nothing else."""

from collections.abc import Iterator, Mapping

from wvprompt.audit.rounds import Round, Rounds
from wvprompt.claims.plan import Query
from wvprompt.claims.views import PLAIN
from wvprompt.evidence.background import read_background
from wvprompt.evidence.outcome import Outcome

_ALONE = (
    "Only the paper's t-test was run. It has no bound on false accusations, so it can neither "
    "show a copy nor clear this API. An audit with the default method can."
)
_UNREAD = (
    "Fewer than two answers were a class's name or number, so the paper's test has no result "
    "either. The default method learns other labels from ordinary images."
)


class PaperRounds(Rounds):
    """Sends only triggered samples. The verdict is `inconclusive`, and the result is in `paper`."""

    def __iter__(self) -> Iterator[Round]:
        yield self._round(PLAIN, [Query("triggered", index) for index in self._plan.samples])

    def outcome(
        self,
        queries: int,
        licensed_here: Mapping[str, bool | None] | None = None,
        listed: bool | None = None,
    ) -> Outcome:
        # No clean image is sent to learn the labels, so each must be a class's name or number.
        classes = self.claim.classes
        numbers = {} if any(map(str.isdecimal, classes)) else dict(enumerate(classes))
        names: dict[str | None, str] = {str(number): name for number, name in numbers.items()}
        labels = {query: names.get(label, label) for query, label in self._labels_in(PLAIN).items()}
        found = read_background(self._plan, self._name(PLAIN), labels)
        problem = self.problem and f"The problem: {self.problem}."
        said = [_ALONE, None if found.paper else _UNREAD, problem]
        return Outcome(
            method="paper",
            paper=found.paper,
            verdict="inconclusive",
            p_value=1,
            licensee=None,
            authorised=None,
            queries=queries,
            summary=" ".join(filter(None, said)),
            tests=[self._reader.no_code().test, *found.trigger[:1]],
            view=self._name(PLAIN),
            matches=0,
            bits=self.claim.code_bits,
            score=0,
        )
