"""
3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the multiplications.

The matrices are those of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
Each tile of 6 x 6 pixels is spread into 36 places, each place's channels are mixed by a matrix of
its own, and the places are gathered into 4 x 4 outputs.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from itertools import product

import torch
from torch import Tensor

from wvprompt.backbones.onednn import Direct
from wvprompt.backbones.simd import WIDTH, Compiled, Floats, Program, Value

_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_WEIGHT = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_PLACES = 36
# With fewer tiles, reading the four times larger weights takes longer than the products saved.
MIN_TILES = 16
TILES_AT_ONCE = 192  # Few enough to stay in the cache.
MAX_THREADS = 8  # Spreading and gathering use one, while the others wait.


class Winograd:
    """Stride 1 and padding 1, in fp32: bf16 has too few digits for these transforms."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        if not self.suits(weight):
            raise ValueError(
                f"Winograd takes 3 x 3 fp32 weights, in multiples of {WIDTH} channels."
            )
        self._weight = weight
        self._bias = weight.new_zeros(len(weight)) if bias is None else bias
        # As a grouped convolution, which oneDNN runs faster than MKL does a batch of products.
        self._mix = Direct(self._matrices, None, 0, 1, _PLACES)

    @staticmethod
    def suits(weight: Tensor) -> bool:
        outs, ins, *size = weight.shape
        return (weight.dtype, size, outs % WIDTH, ins % WIDTH) == (torch.float32, [3, 3], 0, 0)

    @staticmethod
    def pays(inputs: Tensor) -> bool:
        count, _, height, width = inputs.shape
        enough = min(height, width) >= 3 and count * _tiles(height) * _tiles(width) >= MIN_TILES
        return enough and torch.get_num_threads() <= MAX_THREADS

    def _matrices(self) -> Tensor:
        spread = torch.kron(_WEIGHT, _WEIGHT) @ self._weight.permute(2, 3, 0, 1).reshape(9, -1)
        return spread.view(-1, self._weight.shape[1], 1, 1)

    def __call__(self, inputs: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        count, channels, height, width = inputs.shape
        shape = count, len(self._weight), height, width
        outputs = torch.empty(shape, memory_format=torch.channels_last)
        if channels != self._weight.shape[1] or (add is not None and add.shape != outputs.shape):
            raise ValueError("The inputs do not fit the convolution.")
        gather, tiles = _gathering(add is not None, relu), _tiles(height) * _tiles(width)
        parts = max(1, round(count * tiles / TILES_AT_ONCE))
        wholes = inputs, outputs, outputs if add is None else add
        chunks = (whole.permute(0, 2, 3, 1).chunk(parts) for whole in wholes)
        for part, into, added in zip(*chunks, strict=True):
            grid = _tiles(height), _tiles(width)
            places = torch.empty(1, len(part) * tiles, 1, _PLACES * channels)
            _spreading()([places, torch.zeros(channels), part], [*part.shape, *grid])
            mixed = self._mix(places.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            spare = torch.zeros_like(self._bias)
            gather([mixed, spare, into, added, self._bias], [*into.shape, *grid])
        return outputs


def _tiles(length: int) -> int:
    return -(-length // 4)


@cache
def _spreading() -> Compiled:
    program = Program(arrays=3, numbers=6)
    images, channels = program.arrays[2], program.numbers[3]
    with _each_tile(program) as (places, pixels_of):
        pixels = pixels_of(images, range(-1, 5))
        with program.loop(channels, WIDTH) as channel:
            spread = _both_ways(_INPUT, [pixel[channel] for pixel in pixels])
            for place, vector in zip(places, spread, strict=True):
                place[channel] = vector
    return program.compile()


@cache
def _gathering(add: bool, relu: bool) -> Compiled:
    program = Program(arrays=5, numbers=6)
    (images, added, bias), channels = program.arrays[2:], program.numbers[3]
    with _each_tile(program) as (places, pixels_of):
        pixels, others = pixels_of(images, range(4)), pixels_of(added, range(4))
        with program.loop(channels, WIDTH) as channel:
            mixed = [place[channel] for place in places]
            # Column 1 of the output matrix is all ones, so place (1, 1) reaches every output.
            mixed[7] += bias[channel]
            for pixel, other, vector in zip(
                pixels, others, _both_ways(_OUTPUT, mixed), strict=True
            ):
                total = vector + other[channel] if add else vector
                pixel[channel] = total.relu() if relu else total
    return program.compile()


@contextmanager
def _each_tile(
    program: Program,
) -> Iterator[tuple[list[Floats], Callable[[Floats, range], list[Floats]]]]:
    """A tile's places, and a way to find its pixels. All beyond the edge are one spare pixel."""
    places, spare = program.arrays[:2]
    count, height, width, channels, down, across = program.numbers
    with program.loop(count) as image, program.loop(down) as row, program.loop(across) as column:

        def pixels_of(images: Floats, steps: range) -> list[Floats]:
            ys, xs = ([tile * 4 + step for step in steps] for tile in (row, column))
            return [
                (images + ((image * height + y) * width + x) * channels).where(
                    y.is_index_of(height) & x.is_index_of(width), spare
                )
                for y, x in product(ys, xs)
            ]

        first = places + ((image * down + row) * across + column) * channels * _PLACES
        yield [first + channels * place for place in range(_PLACES)], pixels_of


def _both_ways(matrix: Sequence[Sequence[int]], tile: Sequence[Value]) -> list[Value]:
    """`matrix` along the rows of a 6 x 6 tile, and then along its columns."""

    def weighted(weights: Sequence[int], vectors: Sequence[Value]) -> Value:
        return reduce(operator.add, (v * w for v, w in zip(vectors, weights, strict=True) if w))

    half = [[weighted(weights, tile[y : y + 6]) for weights in matrix] for y in range(0, 36, 6)]
    columns = list(zip(*half, strict=True))
    return [weighted(weights, column) for weights in matrix for column in columns]
