"""`wvprompt dataset`: what `train` would read."""

from dataclasses import asdict

from wvprompt_cli.datasets import Data, Reader, describe
from wvprompt_cli.options import AsJson
from wvprompt_cli.output import print_json


def dataset(data: Data, reader: Reader, as_json: AsJson = False) -> None:
    """Show a dataset's classes, splits and warnings. It is read as `train` would read it."""
    found = reader.read(data)
    found.require_trainable()
    if not as_json:
        return describe(found)
    print_json(
        name=found.name,
        classes=found.classes,
        counts={split: getattr(found, split).counts() for split in ("train", "val", "test")},
        has_test=found.has_test,
        origins=found.origins,
        skipped=[asdict(item) for item in found.skipped],
        warnings=found.warnings,
    )
