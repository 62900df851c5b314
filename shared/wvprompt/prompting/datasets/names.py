"""Recognises splits and unlabelled images from the names of folders, files and columns."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import Literal

SplitName = Literal["train", "val", "test"]

_SPLITS: dict[SplitName, str] = {
    "train": r"\btrain(ing)?(set|data)?\b",
    "val": r"\b(val|valid|validation|dev)(set|data)?\b",
    "test": r"\b(test|testing|eval|evaluation|hold ?out)(set|data)?\b",
}
# CVAT's `no_label`, FiftyOne's `_unlabeled`, and the like. `unknown` and `other` are often classes.
_UNLABELLED = re.compile(
    r"(no (labels?|tags?|annotations?)|to label|(un ?|not )"
    r"(labell?ed|tagged|annotated|assigned|sorted|classified|categori[sz]ed)|nolabel)"
    r"( images| data)?"
)
_FILLERS = r"\b(data|(data)?set|split|images?|imgs?|labels?|of|csv|tsv|jsonl|parquet)\b"


def fold(text: str) -> str:
    """One spelling for names that differ only in case, Unicode form or white space."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))


@lru_cache(maxsize=4096)
def split_named(name: str) -> SplitName | None:
    """The split that a name such as `Validation` or `seg_train` may stand for."""
    splits = [split for split, pattern in _SPLITS.items() if re.search(pattern, words(name))]
    return splits[0] if len(splits) == 1 else None


@lru_cache(maxsize=4096)
def means_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(words(name)))


def only_a_split(name: str) -> bool:
    """Whether the name says nothing but a split: `test_images` does, and `test tube` does not."""
    split = split_named(name)
    return split is not None and not re.sub(f"{_SPLITS[split]}|{_FILLERS}| ", "", words(name))


def split_finder(
    paths: Sequence[str], tables: Iterable[str] = ()
) -> Callable[..., SplitName | None]:
    """Make a function that tells an image's split from its table's name, or else its folders.

    The innermost folder counts first. Folders that wrap the whole dataset do not count.
    """
    folders = [folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}]
    wrappers = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))))
    names = {name for folder in folders for name in folder[wrappers:]}.union(tables)
    # `blood-test` is a split only where some other name is another split.
    several = len(set(filter(None, map(split_named, names)))) > 1

    @cache
    def find(folder: str, label: str, table: str = "") -> SplitName | None:
        clues = [table, *(name for name in folder.split("/")[wrappers:][::-1] if name != label)]
        splits = (split_named(name) for name in clues if several or only_a_split(name))
        return next(filter(None, splits), None)

    return find
