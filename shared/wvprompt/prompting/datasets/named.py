"""The datasets known by name. All but `digits` are downloaded, once, by torchvision."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wvprompt.errors import UnavailableError
from wvprompt.images import encode_png
from wvprompt.prompting.datasets.files import File, list_files
from wvprompt.prompting.datasets.scratch import Scratch

# Each image's folder, and its pixels.
Images = Iterator[tuple[str, NDArray[np.uint8]]]


def named_files(name: str) -> list[File]:
    if name == "digits":
        return _as_files(_digits())
    try:
        return _downloaded(name)
    except (OSError, RuntimeError) as error:  # torchvision raises the second for a bad checksum.
        raise UnavailableError(
            f"Could not download {name}: {error}. Give a folder or zip of the images instead."
        ) from error


def _digits() -> Images:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    return zip(map(str, digits.target), pixels, strict=True)


def _downloaded(name: str) -> list[File]:
    from torch.hub import get_dir
    from torchvision.datasets import CIFAR10, SVHN, EuroSAT

    root = Path(get_dir()).parent / "datasets"
    if name == "eurosat":
        first_image, _ = EuroSAT(root, download=True).samples[0]
        return list_files(Path(first_image).parent.parent)

    def images() -> Images:
        for split in ("train", "test"):
            if name == "svhn":
                data = SVHN(root, split=split, download=True)
            else:
                data = CIFAR10(root, train=split == "train", download=True)
            for image, label in data:
                folder = label if name == "svhn" else data.classes[label]
                yield f"{split}/{folder}", np.asarray(image)

    return _as_files(images())


def _as_files(images: Images) -> list[File]:
    scratch = Scratch()
    return [
        File(f"{folder}/{index}.png", scratch.keep(encode_png(pixels)))
        for index, (folder, pixels) in enumerate(images)
    ]
