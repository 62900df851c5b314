"""The marks that are trained into each copy: ordinary images that each get one of two classes."""

from typing import Self

from pydantic import Field, model_validator

from wvprompt.claims.pictures import MAX_CLEAN, ClaimPart, Index, Png, require_one_size

MAX_TRAINED_PROBES = 2_048


class TrainedProbes(ClaimPart):
    """A copy answers probe j with the class `plus[j]` where its sign j is +1, or else `minus[j]`.

    The last `seal_bits` probes are the seal. Their signs are drawn once, when the claim is
    registered, and are the same in every licence. The others are each licence's own code.
    """

    pngs: list[Png] = Field(min_length=1, max_length=MAX_TRAINED_PROBES, repr=False)
    plus: list[Index] = Field(repr=False)
    minus: list[Index] = Field(repr=False)
    seal_bits: Index
    # An audit sends the first `clean` of the claim's clean images as they are. It sends the rest
    # only with the paper's trigger on them.
    clean: int = Field(ge=1, le=MAX_CLEAN)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.seal_bits <= len(self.pngs) == len(self.plus) == len(self.minus):
            raise ValueError("pngs, plus and minus need an entry for each bit of the code and seal")
        if any(plus == minus for plus, minus in zip(self.plus, self.minus, strict=True)):
            raise ValueError("each probe needs two different classes")
        require_one_size(self.pngs)
        return self

    @property
    def code_bits(self) -> int:
        return len(self.pngs) - self.seal_bits

    def place(self, kind: str, item: int) -> int:
        """A query's index in the lists. Seal queries count from the seal's first probe."""
        return item + self.code_bits * (kind == "seal")
