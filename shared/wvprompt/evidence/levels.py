"""The two levels of a `copy` verdict, which say whom a reader must trust for the draw.

A derived draw is SHAKE-256 of all that was fixed before it, so it can be retried but not chosen. At
p <= 2^-100, an owner who runs the verifier and tries 2^80 times wins less than once in a million.
Neither level shows that the API gave those answers, nor that the request was an ordinary one.
"""

from wvprompt.evidence import bounds
from wvprompt.evidence.outcome import Level, Statistic
from wvprompt.evidence.statistics import ALPHA

ANY_VERIFIER_P = 2.0**-100

_ANYONE = "sound whoever ran the verifier, in that 2^80 tries at the draw would not explain it"
_ANSWERS = "That the API gave these answers, to an ordinary request, is shown only by a recheck."


def is_derived(test: Statistic) -> bool:
    """Whether the mark's draw comes from a hash, as all do but the first release's licences."""
    return test.name == "seal" or test.counts.get("derived") == 1


def level_of(test: Statistic | None) -> Level | None:
    """The level that a mark's test reaches, or None unless it gives `copy`."""
    if test is None or bounds.p_value(test) > ALPHA:
        return None
    beyond = is_derived(test) and bounds.p_of_one_nonce(test) <= ANY_VERIFIER_P
    return "any_verifier" if beyond else "honest_verifier"


def in_words(code: Level | None, seal: Level | None) -> str:
    """The level, for a summary. The code's and the seal's are given separately if they differ."""
    if code == "honest_verifier" and seal == "any_verifier":
        return (
            f"That it is the owner's prompt is {_ANYONE}. The licensee's name is sound only if the "
            f"verifier is honest. {_ANSWERS}"
        )
    if (code or seal) == "honest_verifier":
        return "This is sound if the verifier is honest."
    apart = ""
    if seal == "honest_verifier":
        apart = " The seal alone is sound only if the verifier is honest."
    return f"This is {_ANYONE}.{apart} {_ANSWERS}"
