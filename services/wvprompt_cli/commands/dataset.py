"""`wvprompt dataset`: what `train` would read."""

from dataclasses import asdict

from wvprompt_cli.options import AsJson, Data, FileColumn, LabelColumn, LayoutOption, SkipBroken
from wvprompt_cli.output import print_json
from wvprompt_cli.reading import describe, read_dataset


def dataset(
    data: Data,
    layout: LayoutOption = None,
    label_column: LabelColumn = None,
    file_column: FileColumn = None,
    skip_broken: SkipBroken = False,
    as_json: AsJson = False,
) -> None:
    """Read a dataset as `train` would, and show its classes, splits and warnings."""
    found = read_dataset(data, skip_broken, layout, label_column, file_column)
    found.require_trainable()
    if not as_json:
        return describe(found)
    splits = {"train": found.train, "val": found.val, "test": found.test}
    print_json(
        {
            "name": found.name,
            "classes": found.classes,
            "counts": {name: split.counts() for name, split in splits.items()},
            "has_test": found.has_test,
            "origins": found.origins,
            "skipped": [asdict(item) for item in found.skipped],
            "warnings": found.warnings,
        }
    )
