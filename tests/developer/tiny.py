"""A real job that ends in seconds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from tests.archives import zipped
from tests.claiming import NAMES, make_claim
from wvprompt.formats.code import Code
from wvprompt.images import encode_png
from wvprompt.licensing import load_bundle

RELEASED = Path(__file__).parents[1] / "fixtures/v1"
TINY = {"backbone": "rn18", "canvas": 32, "images": 256}
TINY |= {"code_bits": 8, "code_steps": 4, "code_strength": 1}
ENDLESS = TINY | {"images": 10**7}


def checkpoint_often():
    """Run in a forked service. A job gives way only at a checkpoint, which a test must wait for."""
    from wvprompt.pipeline import stages

    stages.STEP_SECONDS = 2


def digit_files(per_class=50):
    digits = load_digits()
    return {
        f"{name}/{index}.png": encode_png((pixels * 15).astype("uint8"))
        for label, name in enumerate(["zero", "one", "two"])
        for index, pixels in enumerate(digits.images[digits.target == label][:per_class])
    }


def write_version(folder, number):
    """A bundle with a claim of its own, made with no training. No two licences share a copy."""
    bundle, bits = load_bundle(RELEASED / "digits.bundle"), 40
    code = {name: np.repeat(t, bits // len(t), 0) for name, t in bundle.code.tensors.items()}
    code["pixels"] *= np.random.default_rng(number).random((bits, 1), np.float32)
    claim = make_claim(NAMES[:3], bits=bits, seed=number)
    path = folder / f"version {number}.bundle"
    path.write_bytes(replace(bundle, code=Code(code), claim=claim).to_bytes())
    return path


def upload(server, files, **headers):
    return server.http.post("/datasets", files={"file": ("d.zip", zipped(files))}, headers=headers)
