"""
`wvprompt train` with default settings, measured on a separate test set, on copies with a code.

    python -m benchmarks.accuracy [eurosat cifar10 svhn gtsrb]

Run `wvprompt up` first, so that a verifier draws the seals. The bundles stay in benchmarks/work.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.common import WORK, record, source
from wvprompt.formats.recipe import Recipe
from wvprompt.licensing import load_bundle
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed
from wvprompt.training.probing import linear_probe

COPIES = 20
NO_MARKS = ("--no-seal", "--trigger=none", "--code-bits=0")


def train(data, out, *options):
    started, command = time.monotonic(), Path(sys.executable).with_name("wvprompt")
    process = subprocess.Popen([command, "train", source(data), "--out", out, *options])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The job on {data} failed.")
    return {
        "minutes": (time.monotonic() - started) / 60,
        "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
        "peak_gb": usage.ru_maxrss / 2**20,
    }


def measure(data, bundle, probe):
    prompt, test = Prompt(bundle.prompt), open_dataset(source(data, "test")).everything
    feed = Feed(test.relabel(prompt.classes), prompt)
    # Copies differ only in their heads.
    features = metrics.all_logits(prompt, feed, np.arange(len(feed)))

    def dacc(copy):
        return 100 * np.mean(copy.scores(features).argmax(1).numpy(force=True) == feed.labels)

    copies, report = [dacc(Prompt(bundle.rehearsal_copy())) for _ in range(COPIES)], bundle.report
    return {
        "augmentation": report.augmentation,
        "dacc": np.mean(copies),
        "worst_copy": min(copies),
        "uncoded": dacc(prompt),
        "linear_probe": 100 * metrics.evaluate(probe, test).dacc,
        "wsr": 100 * report.wsr,
        "seal_share": 100 * report.seal.share,
        "seal_p": report.seal.p_value,
        "code_p": report.code.p_value,
        "code_queries": report.code.queries,
        "protected": report.protected,
    }


def run(data):
    WORK.mkdir(exist_ok=True)
    out = WORK / f"default-{data}.safetensors"
    cost = train(data, out)
    bundle, dataset = load_bundle(out), open_dataset(source(data))
    probe = linear_probe(Prompt(bundle.prompt), dataset, len(dataset.train), Recipe().canvas)
    train(data, plain := out.with_stem(f"unmarked-{data}"), *NO_MARKS)
    test = open_dataset(source(data, "test")).everything
    unmarked = 100 * metrics.evaluate(Prompt.load(plain), test).dacc
    return {"data": data} | cost | measure(data, bundle, probe) | {"unmarked": unmarked}


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or ["eurosat", "cifar10", "svhn", "gtsrb"]:
        rows.append(run(name))
        record("accuracy", rows)
