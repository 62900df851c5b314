"""A scale and a shift after each norm and linear layer, as in SSF (Lian et al., 2022).

Each block has one row of values, in this order: the first norm, the queries, keys and values, the
attention's output, the second norm, and the MLP's two layers. The multiplier is 1 + `scale`.
"""

from wvprompt.forms.deep import DeepForm


class ScaleShift(DeepForm):
    rate = 0.002

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("scale", "shift"), (self.layers, self.width))


FORM = ScaleShift
