"""Iterative label mapping (ILM), the paper's equation 4: FLM again before every epoch."""

from wvprompt.prompting.mappings.flm import Frequency


class Iterative(Frequency):
    iterative = True


MAPPING = Iterative()
