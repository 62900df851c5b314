"""Draws images with their captions, as one PNG."""

import io
import math
import warnings
from collections.abc import Sequence

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from wvprompt_cli.output import printable

_COLUMNS, _LONGEST_LINE = 4, 30


def draw(title: str, panels: Sequence[tuple[Sequence[str], ArrayLike]]) -> bytes:
    """Draw a grid of panels as a PNG. Each panel is a caption's lines and an image."""
    rows, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS) or 1
    figure = Figure(figsize=(2.6 * columns, 0.5 + 3 * rows), layout="constrained")
    figure.suptitle(title)
    for place, (lines, image) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(image, interpolation="nearest")
        caption = "\n".join(_cut(printable(line)) for line in lines)
        axes.set_title(caption, fontsize=9, loc="left", parse_math=False)
        axes.set_axis_off()
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The font lacks some scripts.
        figure.savefig(png, format="png", dpi=100)
    return png.getvalue()


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 1]}…"
