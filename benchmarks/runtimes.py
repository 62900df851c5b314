"""
Each runtime on a real prompt: its speed, how many labels it redoes, and whether any still differ.

    python -m benchmarks.runtimes --prompt FILE --data eurosat
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import record, source
from benchmarks.timing import medians, seconds
from wvprompt.prompting.batching import use_threads
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import fit_bytes
from wvprompt_provider.forward import label_batch
from wvprompt_provider.runtimes import Runtimes, supports

NAMES = [name for name in ("torch", "openvino", "int8") if supports(name)]
TIMED_IMAGES = 100


class Counting:
    def __init__(self, runtime):
        self.runtime, self.images = runtime, 0

    def __call__(self, batch, alone):
        self.images += len(batch)
        return self.runtime(batch, alone)


def compare(prompt, test):
    """Against the same prompt in the library."""
    pixels = fit_bytes(test.decoded(prompt.geometry.image_side)[:], prompt.geometry)
    expected = np.array(prompt.classify(pixels))

    def classify(runtimes, images):
        fitted = fit_bytes(images, prompt.geometry)
        parts = ([(prompt, i) for i in fitted[rows]] for rows in prompt.batches(len(fitted)))
        return [label for queries in parts for label in label_batch(runtimes, queries)]

    rows, timed = {}, {}
    for kind in NAMES:
        runtimes = Runtimes(kind)
        loading = seconds(runtimes.prepare, prompt)
        use_threads(1)  # As in the provider, the cores are the runtime's.
        runtimes.exact = exact = Counting(runtimes.exact)
        labels = classify(runtimes, pixels)
        rows[kind] = {
            "runtime": kind,
            "load_s": loading,
            "images": len(pixels),
            "run_in_torch": exact.images,
            "labels_changed": int(np.sum(labels != expected)),
        }
        timed[kind] = partial(seconds, classify, runtimes, pixels[:TIMED_IMAGES])
    taken = medians(timed)
    return [
        row
        | {"images_per_s": TIMED_IMAGES / taken[kind], "times_torch": taken["torch"] / taken[kind]}
        for kind, row in rows.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", type=Path, required=True)
    parser.add_argument("--data", default="eurosat")
    parser.add_argument("--images", type=int, default=1000)
    given = parser.parse_args()
    prompt = Prompt.load(given.prompt)
    dataset = open_dataset(source(given.data, "test"))
    test = dataset.test if given.data == "digits" else dataset.everything
    header = prompt.header
    rows = compare(prompt, test.take(slice(given.images)))
    record(f"runtimes-{header.backbone}-{given.data}-{header.mapping}", rows)
