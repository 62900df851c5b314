"""
`wvprompt train` with default settings, measured on a separate test set, on a copy with a code.

    python -m benchmarks.accuracy [eurosat cifar10]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import WORK, record, source
from wvprompt.attacks.editing import drop_form
from wvprompt.licensing import load_bundle
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.trainer import Trainer


def run(data):
    WORK.mkdir(exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix=f"default-{data}-", dir=WORK)) / "prompt.safetensors"
    started = time.monotonic()
    command = [
        Path(sys.executable).with_name("wvprompt"),
        "train",
        source(data),
        "--out",
        out,
        "--json",
    ]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    minutes = (time.monotonic() - started) / 60

    bundle, test = load_bundle(out), open_dataset(source(data, "test")).everything
    bare = Prompt(drop_form(bundle.prompt))
    dataset = open_dataset(source(data))
    trainer = Trainer(bare, dataset.train, dataset.val, bundle.recipe)
    trainer.fit_mapping(val=trainer.val)
    return {
        "data": data,
        "minutes": minutes,
        "dacc": 100 * metrics.evaluate(Prompt.load(out), test).dacc,
        "dacc_without_pixels": 100 * metrics.evaluate(bare, test).dacc,
        "wsr": 100 * report["wsr"],
        "code_cost": report["code"]["cost_mean"],
        "rehearsal_p": report["code"]["p_value"],
    }


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or ["eurosat", "cifar10"]:
        rows.append(run(name))
        record("accuracy", rows)
