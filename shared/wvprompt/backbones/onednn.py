"""A convolution by oneDNN, which otherwise lays its weights out again on every call."""

from collections.abc import Callable

import torch
from torch import Tensor


class Direct:
    """Takes channels-last inputs. The sum with `add`, and then the ReLU, cost no extra pass."""

    def __init__(
        self,
        weight: Callable[[], Tensor],
        bias: Tensor | None,
        padding: int,
        stride: int,
        groups: int = 1,
    ) -> None:
        self._weight, self._bias = weight, bias
        self._shape = ([padding] * 2, [stride] * 2, [1, 1], groups)
        self._by_use: dict[tuple[int, ...], Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def __call__(self, inputs: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        given = self._packed(inputs.shape), self._bias, *self._shape
        outputs: Tensor = (
            convolve.default(inputs, *given, "relu" if relu else "none", [], "")
            if add is None
            else convolve.binary(inputs, add, *given, "add", 1, "relu" if relu else None, [], None)
        )
        return outputs

    def _packed(self, shape: torch.Size) -> Tensor:
        """
        oneDNN picks one of a few layouts, by the input's shape and the threads. Given another, it
        converts it on every call, which can take fifty times as long as the convolution.
        """
        use = torch.get_num_threads(), *shape
        if use not in self._by_use:
            weight = self._weight().contiguous(memory_format=torch.channels_last)
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._shape, shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_use[use] = self._by_layout.setdefault(layout, packed)
        return self._by_use[use]
