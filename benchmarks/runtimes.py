"""
Each way to run a backbone for serving: its bare speed, and what it does to accuracy and audits.

    python -m benchmarks.runtimes speed [--backbone rn18]
    python -m benchmarks.runtimes accuracy --bundle FILE --data eurosat
"""

import argparse
import io
import os
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import record, source
from benchmarks.timing import ROUNDS, medians, rate, seconds
from wvprompt.audit.local import audit_function
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.claims.draws import draw_signs
from wvprompt.formats.bundle import Bundle
from wvprompt.images import fit
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.parallel import use_threads
from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.forward import label_batch
from wvprompt_provider.runtimes import load_runtime, supports
from wvprompt_provider.runtimes.base import THREADS
from wvprompt_provider.runtimes.eager import Eager

NAMES = [name for name in ("torch", "openvino", "int8") if supports(name)]


def onnx_runtime(backbone, inputs):
    """In fp32, as it has no bf16 convolutions on a processor."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    exported, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(pretrained(backbone), (inputs,), exported, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, {"x": inputs.contiguous().numpy()})


def speed(name, canvas=224, at_least=0.5, rounds=ROUNDS):
    backbone = Backbone.load(name)
    inputs = torch.rand(backbone.batch_size(canvas), canvas, canvas, 3).permute(0, 3, 1, 2)
    passes, loading = {"onnxruntime": onnx_runtime(name, inputs)}, {}

    def load(kind):
        passes[kind] = partial(load_runtime(backbone, kind), inputs, True)

    use_threads(1)  # As in the provider, the cores are the runtime's.
    for kind in NAMES:
        loading[kind] = seconds(load, kind)
    for forward in passes.values():
        forward()
    rates = medians({k: partial(rate, f, len(inputs), at_least) for k, f in passes.items()}, rounds)
    return [
        {
            "runtime": kind,
            "threads": THREADS,
            "images_per_s": value,
            "times_torch": value / rates["torch"],
            "load_s": loading.get(kind),
        }
        for kind, value in rates.items()
    ]


def accuracy(bundle, test):
    """One licensed copy of 1,000, against the same copy in fp32."""
    licences = {str(number): draw_signs(bundle.code.bits) for number in range(1000)}
    prompt = Prompt(bundle.copy(licences["0"]))
    side, test = prompt.geometry.image_side, test.relabel(prompt.classes)
    pixels, truth = test.decoded(side), np.array(prompt.classes)[test.labels]
    runtimes = {"fp32": Eager(Backbone(prompt.backbone.name, dtype=torch.float32))}
    runtimes |= {kind: load_runtime(prompt.backbone, kind) for kind in NAMES if kind != "torch"}

    def classify(runtime, images):
        batches = ([(prompt, i) for i in images[rows]] for rows in prompt.batches(len(images)))
        return [label for queries in batches for label in label_batch(runtime, queries)]

    def suspect(runtime, images):
        return classify(runtime, [fit(image, side) for image in images])

    use_threads(1)
    labels = {kind: np.array(classify(runtime, pixels)) for kind, runtime in runtimes.items()}
    rows = []
    for kind, runtime in runtimes.items():
        outcome = audit_function(bundle.claim, licences, partial(suspect, runtime), m=1)
        rows.append(
            {
                "runtime": kind,
                "mapping": prompt.header.mapping,
                "canvas": prompt.geometry.canvas,
                "images": len(truth),
                "dacc": 100 * float(np.mean(labels[kind] == truth)),
                "labels_changed": 100 * float(np.mean(labels[kind] != labels["fp32"])),
                "matches": outcome.matches,
                "bits": bundle.code.bits,
                "p_value": outcome.p_value,
                "named": outcome.licensee == "0",
            }
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "accuracy"])
    parser.add_argument("--backbone", default="rn18")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--data", default="eurosat")
    given = parser.parse_args()
    if given.part == "speed":
        record(f"runtime-speed-{given.backbone}", speed(given.backbone))
    else:
        bundle = Bundle.from_bytes(given.bundle.read_bytes())
        dataset = open_dataset(source(given.data, "test"))
        rows = accuracy(bundle, dataset.test if given.data == "digits" else dataset.everything)
        header = bundle.prompt.header
        record(f"runtime-accuracy-{header.backbone}-{given.data}-{header.mapping}", rows)
