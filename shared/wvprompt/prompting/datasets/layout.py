"""Labels and splits from the structure of the folders."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from wvprompt.formats.dataset_options import Layout
from wvprompt.prompting.datasets.dataset import AmbiguousDatasetError, Example, Labels, some
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.names import (
    SplitName,
    fold,
    only_a_split,
    split_finder,
    split_named,
)

# Each image, with those of the folders above it that have not been read yet.
Placed = list[tuple[list[str], File]]


def label_by_folder(images: Sequence[File], layout: Layout | None) -> Labels:
    """Label images by their folders. If several layouts fit, use the first and set `doubt`."""
    placed = _unwrap([(file.folder.split("/") if file.folder else [], file) for file in images])
    if layout == "file-name":
        placed = [([], file) for file in images]
    why, layouts = ("", [layout]) if layout else _layouts_that_fit(placed)
    labels = Labels([], layout=layouts[0])
    labels.examples += _READERS[layouts[0]](placed, labels.warnings)
    if why:
        found = {name: {each.label for each in _READERS[name](placed, [])} for name in layouts}
        readings = [("layout", name, found[name]) for name in layouts if len(found[name]) > 1]
        labels.doubt = AmbiguousDatasetError(why, readings)
    odd = sorted(top for top in _names(placed) if split_named(top) in ("val", "test"))
    if odd and not layout and layouts == ["class"] and len(_names(placed)) > 1:
        labels.warnings.append(f"These folders are taken for classes, not splits: {some(odd)}.")
    return labels


def _layouts_that_fit(placed: Placed) -> tuple[str, list[Layout]]:
    """The layouts that the folders allow and, if there are several, the reason for the doubt."""
    tops = _descend(placed)
    if layout := _layout_with_splits(tops):
        lower = (_descend(_unwrap(below)).values() for below in tops.values())
        if any(_shared(_names(_unwrap(below)) for below in folders) for folders in lower):
            return "Below the splits, folders still share their subfolders.", [layout, "any/class"]
        return "", [layout]

    subfolders = {top: _names(_unwrap(below)) for top, below in tops.items()}
    if _shared(subfolders.values()):
        layouts: list[Layout] = ["class", "any/class"]
        layouts += ["split/class"] if len(tops) <= 3 else []
        layouts += ["class/split"] if len(set().union(*subfolders.values())) <= 3 else []
        return f"The folders {some(tops)} share their subfolders, as splits and folds do.", layouts
    splits, sure = set(map(split_named, tops)), [top for top in tops if only_a_split(top)]
    nested = [top for top in tops if len(subfolders[top]) > 1]
    all_splits = len(splits) > 1 and None not in splits
    if all_splits or len(sure) > 1 or (sure and len(tops) == 2 and not nested):
        return (
            f"The folders {some(tops)} look like splits, and give no labels. Put each class in "
            "its own folder inside them, or add a table of labels.",
            ["split/class", "file-name", "class"],
        )
    # Among three classes or more, `train` is taken for a class, as in a railway train.
    if held_out := [top for top in sure if split_named(top) != "train" and len(tops) > 1]:
        return f"{some(held_out)} may be a class, or a split.", ["class", "class+split"]
    for top in nested if len(nested) == 1 < len(tops) else ():
        if split_named(top) or 3 * len(tops[top]) >= 2 * len(placed):
            return f"{top!r} may be one class, or hold them all.", ["class", "split/class"]
    return "", ["class"]


def _layout_with_splits(tops: dict[str, Placed]) -> Layout | None:
    """The layout, if the folders' names show where the splits are."""
    named = [top for top in tops if split_named(top)]
    others, splits = [top for top in tops if top not in named], set(map(split_named, named))
    within = [set(map(split_named, _names(below))) for below in tops.values()]
    if others and 2 * sum(bool(s - {"train"}) and None not in s for s in within) > len(tops):
        return "class/split"
    subfolders = {top: _names(_unwrap(below)) for top, below in tops.items()}
    if any(subfolders[top].intersection(others) for top in named):
        return "class+split"
    nested = {top for top in tops if len(subfolders[top]) > 1}
    if nested.isdisjoint(named):
        return None
    # Beside `train`, a smaller folder of the same classes is held out, whatever its name.
    twin = len(others) == 1 and bool(subfolders[others[0]] & subfolders[named[0]])
    in_named, in_others = (sum(len(tops[top]) for top in group) for group in (named, others))
    if len(splits) > 1:
        fits = sum(map(only_a_split, named)) > 1 or nested.isdisjoint(others)
    elif splits == {"train"}:
        alike = len(named) == 1 or _shared(subfolders[top] for top in named)
        fits = alike and in_others < in_named and (twin or nested.isdisjoint(others))
    else:
        fits = twin and in_others > in_named
    return "split/class" if fits else None


def _shared(subfolders: Iterable[set[str]]) -> bool:
    """Whether at least half of the subfolders have a name that another has too."""
    counts = Counter(fold(name) for names in subfolders for name in names)
    return len(counts) > 1 and 2 * sum(n for n in counts.values() if n > 1) >= counts.total()


def _names(placed: Placed) -> set[str]:
    return {folders[0] for folders, _ in placed if folders}


def _descend(placed: Placed) -> dict[str, Placed]:
    below: dict[str, Placed] = {}
    for folders, file in placed:
        below.setdefault(folders[0], []).append((folders[1:], file))
    return below


def _unwrap(placed: Placed) -> Placed:
    """Step into a lone folder for as long as it holds further folders."""
    while True:
        placed = [(folders, file) for folders, file in placed if folders]
        if len(_names(placed)) != 1 or all(len(folders) == 1 for folders, _ in placed):
            return placed
        placed = [(folders[1:], file) for folders, file in placed]


def _splits(sizes: Counter[str], warnings: list[str]) -> dict[str, SplitName]:
    """Each folder's split, by its name. Other folders fill the missing splits, largest first."""
    splits = {name: split for name in sizes if (split := split_named(name))}
    wanted: list[SplitName] = ["train", "test"] if splits else ["train", "test", "val"]
    unnamed = [name for name, _ in sizes.most_common() if name not in splits]
    filled = dict(zip(unnamed, [p for p in wanted if p not in splits.values()], strict=False))
    warnings += [f"{name!r} is taken for the {split} split." for name, split in filled.items()]
    return splits | filled


def _class(placed: Placed, warnings: list[str]) -> Iterator[Example]:
    return (Example(file, folders[0]) for folders, file in placed)


def _split_class(placed: Placed, warnings: list[str]) -> Iterator[Example]:
    tops = _descend(placed)
    subfolders = {top: _names(_unwrap(below)) for top, below in tops.items()}
    nested = sorted(
        (top for top in tops if len(subfolders[top]) > 1), key=lambda top: -len(tops[top])
    )
    training = [top for top in nested if split_named(top) == "train"] or nested[:1]
    classes = {fold(name) for top in training for name in subfolders[top]}
    # A folder with none of the classes, such as `test/images`, has no labels.
    sizes = Counter(
        {t: len(tops[t]) for t in tops if any(_class_among(f, classes) for f, _ in tops[t])}
    )
    for top, split in _splits(sizes, warnings).items():
        for folders, file in (_unwrap if top in training else list)(tops[top]):
            if folders:
                yield Example(file, _class_among(folders, classes) or folders[0], split)


def _class_among(folders: list[str], classes: set[str]) -> str | None:
    return next((name for name in folders if fold(name) in classes), None)


def _class_split(placed: Placed, warnings: list[str]) -> Iterator[Example]:
    splits = _splits(Counter(folders[1] for folders, _ in placed if folders[1:]), warnings)
    for (label, *below), file in placed:
        if split := splits.get(below[0]) if below else "train":
            yield Example(file, label, split)


def _class_and_split(placed: Placed, warnings: list[str]) -> Iterator[Example]:
    classes = {fold(top) for top in _names(placed) if not split_named(top)}
    for (top, *below), file in placed:
        if label := _class_among(below, classes) if split_named(top) else top:
            yield Example(file, label, split_named(top) or "train")


def _by_each_file(
    label_of: Callable[[File], str], placed: Placed, _: list[str]
) -> Iterator[Example]:
    split_of = split_finder([file.path for _, file in placed])
    for file in (file for _, file in placed):
        if label := label_of(file):
            yield Example(file, label, split_of(file.folder, label) or "train")


def _before_its_number(file: File) -> str:
    match = re.fullmatch(r"(.*[^\W\d_])[\W_]*\d+\)?", file.stem)
    return match[1] if match else ""


_READERS: dict[Layout, Callable[[Placed, list[str]], Iterable[Example]]] = {
    "class": _class,
    "split/class": _split_class,
    "class/split": _class_split,
    "class+split": _class_and_split,
    "any/class": partial(_by_each_file, lambda file: file.folder.rpartition("/")[2]),
    "file-name": partial(_by_each_file, _before_its_number),
    "table": lambda *_: (),
}
