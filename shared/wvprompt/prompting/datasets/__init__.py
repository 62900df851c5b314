"""Labelled images, from a folder, an archive or a named set.

`open_dataset` (in `opening`) lists the files (`sources`, `files`, `named`), and labels them
(`labelling`, `names`) by their folders (`layout`) and by tables (`records`, `finder`, `sheet`,
`columns`, `table`). It decodes each once to check it, and splits them (`splitting`, `lookalikes`)
into a `dataset`. A `Split` holds indices and labels. Its `pixels` stay on disk, in `scratch`.
"""

from wvprompt.prompting.datasets.dataset import AmbiguousDatasetError, Dataset, Skipped, Split
from wvprompt.prompting.datasets.opening import BrokenImagesError, open_dataset
from wvprompt.prompting.datasets.pixels import Pixels
from wvprompt.prompting.datasets.sources import NAMED_SETS, archive_name, packed

__all__ = [
    "NAMED_SETS",
    "AmbiguousDatasetError",
    "BrokenImagesError",
    "Dataset",
    "Pixels",
    "Skipped",
    "Split",
    "archive_name",
    "open_dataset",
    "packed",
]
