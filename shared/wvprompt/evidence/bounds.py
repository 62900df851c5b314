"""A mark's p-value: the chance of one result, times the attempts that an owner could have made.

It needs only a test's stated counts and sums, so `certificate.check` recomputes it with this code.
"""

from dataclasses import dataclass
from typing import Self

from wvprompt.claims.claim import Claim
from wvprompt.evidence.outcome import Statistic
from wvprompt.evidence.statistics import binomial_tail, lifetime
from wvprompt.evidence.tails import Tail

SUGGESTIVE = 1e-3  # Too likely to accuse on, and too unlikely to call no evidence.
FORGING_TRIES = 2**80  # How many draws an owner could try if no honest verifier made it.


@dataclass(frozen=True)
class DrawFacts:
    """The facts about the draws and the owner's earlier attempts that the p-values depend on.

    The first four fields count attempts, from 1. An account's claims and seals share one sequence.
    """

    claim: int | None  # None in a recheck, which tests one licence and trusts no verifier.
    seal: int | None  # None unless the verifier drew it.
    # The audit's number among those of that claim, or of that seal, at this host.
    claim_audit: int = 1
    seal_audit: int = 1
    derived: frozenset[str] = frozenset()  # The licensees whose signs come from a nonce.
    # A trained seal's signs, for a reader who has no licence to take them from.
    seal_signs: tuple[int, ...] = ()

    @classmethod
    def first(cls, claim: Claim, witnessed: bool | None = None) -> Self:
        """The facts of a new account's first audit. By default, a drawn seal is witnessed."""
        if witnessed is None:
            witnessed = bool(claim.seal_bits or (claim.seal_draw and claim.seal_draw.nonce))
        return cls(claim=2, seal=1) if claim.has_seal and witnessed else cls(claim=1, seal=None)


def chance(test: Statistic) -> float:
    """The chance of this result for one draw in one cell. It is 1 if the result is withheld."""
    if test.sums:
        return Tail(test.sums["observed"], test.sums["cumulant"]).chance
    if "views" in test.counts:
        return binomial_tail(test.counts.get("matches", 0), test.counts["bits"])
    return 1.0


def least_chance(test: Statistic) -> float:
    """The chance of a perfect result, which is the smallest that this mark can reach."""
    counts = test.counts
    if "triggers" in counts:
        return float(counts["classes"] ** -counts["triggers"])
    return 0.5 ** counts["bits"]


def tries_in_audit(test: Statistic) -> int:
    counts = test.counts
    return counts.get("licence_cap", 1) * counts.get("cells", counts.get("views", 1))


def tries(test: Statistic) -> int:
    counts = test.counts
    if "audit_ordinal" not in counts:  # A certificate of version 1.
        return tries_in_audit(test)
    draws = lifetime(counts["ordinal"]) if "ordinal" in counts else FORGING_TRIES
    return tries_in_audit(test) * draws * lifetime(counts["audit_ordinal"])


def p_value(test: Statistic) -> float:
    return min(1.0, chance(test) * tries(test))


def p_of_one_nonce(test: Statistic) -> float:
    """The p-value without the factor of 2^80 that a draw with no ordinal is given."""
    has_no_factor = "ordinal" in test.counts or "audit_ordinal" not in test.counts
    return min(1.0, chance(test) * tries(test) / (1 if has_no_factor else FORGING_TRIES))


def stands_out(test: Statistic) -> bool:
    """Whether the match has p <= 1e-3 in this audit alone, ignoring earlier attempts."""
    return chance(test) * tries_in_audit(test) <= SUGGESTIVE
