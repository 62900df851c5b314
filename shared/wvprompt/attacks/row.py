"""One line of the attack table. It needs no torch, so that clients can read it."""

from pydantic import BaseModel


class Row(BaseModel):
    attack: str
    description: str
    dacc: float
    wsr: float | None
    matches: int
    p_value: float
    verdict: str
    # The DAcc that the pirate reaches by training from nothing on the same images.
    from_nothing: float
    # The audit missed the copy, and the pirate is better off than without it.
    matters: bool
