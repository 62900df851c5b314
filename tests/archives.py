"""Small datasets, built in memory as {path: bytes}, and the containers that carry them."""

import io
import itertools
import json
import tarfile
import zipfile

import numpy as np

from wvprompt.images import encode_png

_seeds = itertools.count()


def noise_png(side=4):
    """A different image at every call."""
    rng = np.random.default_rng(next(_seeds))
    return encode_png(rng.integers(0, 256, (side, side, 3), dtype=np.uint8))


def class_folders(counts, prefix="", side=4):
    return {
        f"{prefix}{name}/{index}.png": noise_png(side)
        for name, count in counts.items()
        for index in range(count)
    }


def tree(*patterns, each=4):
    """`train/{cat,dog}` gives each of those folders images, and a final `*8` says how many."""
    files = {}
    for pattern in patterns:
        pattern, _, count = pattern.partition("*")
        levels = [level.strip("{}").split(",") for level in pattern.split("/")]
        files |= class_folders(
            {"/".join(p): int(count or each) for p in itertools.product(*levels)}
        )
    return files


def parquet(columns, names=None):
    """As Hugging Face's `datasets` writes it, with the `names` of the column `label`."""
    import pyarrow.parquet

    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=about), buffer)
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for path, data in files.items():
            archive.writestr(zipfile.ZipInfo(path), data, method)
    return buffer.getvalue()


def tarred(files, compression="gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def write_folder(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root


def mutate(data, rng):
    """Damage a few bytes, and sometimes cut the end off."""
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(damaged[: rng.randrange(len(damaged))] if rng.random() < 0.15 else damaged)


def labelled_paths(split):
    return {split.file(i).path: split.classes[label] for i, label in enumerate(split.labels)}
