"""What the benchmarks share: where they keep their work, and how they record a result."""

import csv
import os
import platform
import re
from pathlib import Path

from wvprompt.formats.bundle import Bundle
from wvprompt.pipeline.stages import TrainingJob

HERE = Path(__file__).parent
WORK = HERE / "work"


def source(name, part="train"):
    """`digits`, or a zip in the folder that WVPROMPT_TEST_DATA names."""
    if name == "digits":
        return name
    return Path(os.environ["WVPROMPT_TEST_DATA"]) / f"{name}-{part}.zip"


def trained(name, dataset, recipe):
    """A job's bundle, which is kept, so that a stopped benchmark goes on where it was."""
    path = WORK / f"{name}.bundle"
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        path.write_bytes(TrainingJob(dataset, recipe).finish().to_bytes())
    return Bundle.from_bytes(path.read_bytes())


def hardware():
    import torch

    if torch.cuda.is_available():
        name = torch.cuda.get_device_name()
    else:
        info = Path("/proc/cpuinfo")
        found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
        model = found[1] if found else platform.machine()
        name = f"{model} {torch.backends.cpu.get_cpu_capability()} {os.cpu_count()} cores"
    return re.sub(r"\W+", "-", name.lower())


def record(name, rows):
    path = HERE / "results" / f"{name}-{hardware()}.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, list(dict.fromkeys(k for r in rows for k in r)), lineterminator="\n"
        )
        writer.writeheader()
        for row in rows:
            writer.writerow({k: f"{v:.4g}" if isinstance(v, float) else v for k, v in row.items()})
    print(path.read_text())
