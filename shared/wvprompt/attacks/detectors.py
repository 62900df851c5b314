"""How an informed pirate tells probes from real images. A detector scores each image's suspicion.

They learn only from the pirate's own images and the stolen copy, and never see the owner's probes.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from wvprompt.attacks.pirate import Batch
from wvprompt.attacks.theft import Theft
from wvprompt.attacks.tuning import own_probes
from wvprompt.images import decode

Floats = NDArray[np.floating]
Detector = Callable[[Batch], Floats]

NEIGHBOURS = 5
OWN_PROBES = 300  # Each comes with four other candidates, which the classifier learns from too.
_BANDS = np.array([0, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 1])  # In cycles per pixel.
_FOLDS = 3


def sharpest_step(pixels: Floats) -> float:
    """The largest colour change between adjacent pixels. It is large for patches and noise."""
    return max(float(np.abs(np.diff(pixels, axis=axis)).sum(2).max()) for axis in (0, 1))


def blur(pixels: Floats) -> float:
    """The log ratio of first to second differences, which is high in an enlarged image."""
    slopes, bends = (
        sum(np.square(np.diff(pixels, order, axis)).mean() for axis in (0, 1)) for order in (1, 2)
    )
    return float(np.log((slopes + 1e-6) / (bends + 1e-6)))


def pixel_statistics(pixels: Floats) -> list[float]:
    """Features that reveal resampling, recolouring and padding by reflection in an image."""
    grey = pixels.mean(2)
    power = np.square(np.abs(np.fft.fft2(grey - grey.mean())))
    frequency = np.hypot.outer(*map(np.fft.fftfreq, grey.shape))
    bands = np.histogram(frequency, _BANDS, weights=power)[0] + 1e-6
    # A reflection makes the two lines on each side of its seam alike.
    gaps = [np.abs(lines[2:] - lines[:-2]).mean(1) + 1e-3 for lines in (grey, grey.T)]
    return [
        sharpest_step(pixels),
        blur(pixels),
        *np.log(bands / bands.sum()),
        *sorted(each.min() / np.median(each) for each in gaps),
        *pixels.mean((0, 1)),
        *pixels.std((0, 1)),
        *(np.abs(np.diff(pixels - grey[..., None], axis=axis)).mean() for axis in (0, 1)),
        float(np.isin(pixels, (0, 255)).mean()),
        len(np.unique(pixels)) / (float(np.ptp(pixels)) + 1),
    ]


def of_pixels(measure: Callable[[Floats], float]) -> Callable[[Theft], Detector]:
    return lambda _: lambda batch: _measured(measure, batch.received)


def distance(theft: Theft) -> Detector:
    """Score an image by the mean cosine distance from its features to the pirate's nearest."""
    own = theft.pirate.outputs(theft.data, theft.progress)
    mean, prompt = own.mean(0), theft.pirate.prompt
    own = torch.nn.functional.normalize(own - mean)

    def suspicion(batch: Batch) -> Floats:
        cosines = torch.nn.functional.normalize(batch.outputs(prompt) - mean) @ own.T
        nearest = cosines.topk(min(NEIGHBOURS, len(own))).values
        return np.asarray((1 - nearest.mean(1)).numpy(force=True))

    return suspicion


def classifier(theft: Theft) -> Detector:
    """Train a classifier to tell the pirate's real images from probes that `Search` makes of them.

    A linear model reads the features. Boosted trees then read its score and the pixel statistics.
    """
    pirate, prompt = theft.pirate, theft.pirate.prompt
    count = min(OWN_PROBES, len(theft.data))
    probes, anchors, outputs = own_probes(prompt, theft.data, theft.recipe, count, theft.progress)
    batches = [*pirate.batches(theft.data, theft.progress)]
    batches.append(pirate.batch([decode(png) for png in probes.pngs]))
    features = np.concatenate([*(b.outputs(prompt).numpy(force=True) for b in batches), outputs])
    images = [*(image for batch in batches for image in batch.received), *map(decode, anchors)]
    # The real images weigh as much as the probes and the other candidates together.
    sizes = np.array([len(theft.data), count, len(anchors)])
    is_made, weights = np.repeat([0, 1, 1], sizes), np.repeat(sizes[0] / sizes * [2, 1, 1], sizes)

    linear = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    # The trees must see scores like those of new images, so they train on out-of-fold scores.
    scores = cross_val_predict(linear, features, is_made, cv=_FOLDS, method="decision_function")
    linear.fit(features, is_made)
    trees = HistGradientBoostingClassifier(max_depth=4)
    trees.fit(np.column_stack([scores, _measured(pixel_statistics, images)]), is_made, weights)

    def suspicion(batch: Batch) -> Floats:
        scores = linear.decision_function(batch.outputs(prompt).numpy(force=True))
        statistics = _measured(pixel_statistics, batch.received)
        return np.asarray(trees.decision_function(np.column_stack([scores, statistics])))

    return suspicion


def _measured(measure: Callable[[Floats], object], images: Sequence[Image.Image]) -> Floats:
    return np.array([measure(np.asarray(image, np.float32)) for image in images])
