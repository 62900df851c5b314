"""
3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the multiplications.

The matrices are those of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_WEIGHT = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# With fewer tiles, reading the four times larger weights takes longer than the products saved.
MIN_TILES = 16
TILES_AT_ONCE = 192  # Few enough to stay in the cache.


class Winograd:
    """Stride 1 and padding 1, in fp32: bf16 has too few digits for these transforms."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias

    @staticmethod
    def pays(inputs: Tensor) -> bool:
        count, _, height, width = inputs.shape
        return min(height, width) >= 3 and count * _tiles(height) * _tiles(width) >= MIN_TILES

    @cached_property
    def _weights(self) -> Tensor:
        spread = torch.kron(_WEIGHT, _WEIGHT) @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        return spread.view(36, self.weight.shape[1], -1)

    def __call__(self, inputs: Tensor) -> Tensor:
        count, _, height, width = inputs.shape
        shape = (count, len(self.weight), height, width)
        outputs = torch.empty(shape, memory_format=torch.channels_last)
        parts = max(1, round(count * _tiles(height) * _tiles(width) / TILES_AT_ONCE))
        for part, into in zip(inputs.chunk(parts), outputs.chunk(parts), strict=True):
            self._convolve(part.permute(0, 2, 3, 1), into.permute(0, 2, 3, 1))
        return outputs

    def _convolve(self, inputs: Tensor, into: Tensor) -> None:
        count, height, width, channels = inputs.shape
        down, across = _tiles(height), _tiles(width)
        padded = F.pad(inputs, (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = _both_ways(_INPUT, tiles).view(36, -1, channels) @ self._weights
        if self.bias is not None:
            # Column 1 of the output matrix is all ones, so place (1, 1) reaches every output.
            products[7] += self.bias
        tiles = _both_ways(_OUTPUT, products).view(4, 4, count, down, across, -1)
        whole = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * down, 4 * across, -1)
        into.copy_(whole[:, :height, :width])


def _tiles(length: int) -> int:
    return -(-length // 4)


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """`matrix` along each of the two axes of six that come first."""
    return matrix @ (matrix @ tiles.reshape(6, -1)).view(len(matrix), 6, -1)
