"""The prompt, beside an image with and without the trigger."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from wvprompt.formats.bundle import Bundle
from wvprompt.images import decode, encode_png


def draw(bundle: Bundle, classify: Callable[[bytes], str]) -> bytes:
    """A PNG. Its captions are the answers that `classify` really gives."""
    panels = [("The prompt", bundle.prompt.picture())]
    if (claim := bundle.claim) and claim.trigger:
        sample = next(image for image in claim.clean if image.triggered_answer is not None)
        clean = np.asarray(decode(sample.png))
        for title, image in ("An image", clean), ("With the trigger", claim.trigger.stamp(clean)):
            panels.append((f'{title}: "{classify(encode_png(image))}"', image))

    figure = Figure(figsize=(3.4 * len(panels), 3.7), layout="constrained")
    for place, (title, image) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), place)
        axes.imshow(image, interpolation="nearest")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_axis_off()
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
