"""`wvprompt attack`: do to your own prompt what a pirate would."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from wvprompt_cli.options import (
    DATASET_HELP,
    AsJson,
    FileColumn,
    LabelColumn,
    LayoutOption,
    PromptPath,
    SkipBroken,
)
from wvprompt_cli.output import note, print_json, print_table, progress_bar, say
from wvprompt_cli.reading import read_dataset


def attack(
    file: PromptPath,
    data: Annotated[
        str | None, Option(help=f"{DATASET_HELP} Unset: the one it was trained on.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(help="Attacks whose names start with this. May be repeated.")
    ] = None,
    bundle: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="If it is not beside the file.")
    ] = None,
    out: Annotated[
        Path | None, Option(file_okay=False, help="For the attacked files. Unset: FILE.attacks")
    ] = None,
    layout: LayoutOption = None,
    label_column: LabelColumn = None,
    file_column: FileColumn = None,
    skip_broken: SkipBroken = False,
    as_json: AsJson = False,
) -> None:
    """Attack a copy of your prompt, audit each result, and write the attacked prompt files."""
    from wvprompt.allocator import keep_freed_memory
    from wvprompt.attacks.table import attack_table, choose
    from wvprompt.evidence import rounded_up
    from wvprompt.files import require_writable
    from wvprompt.formats.prompt_file import PromptFile
    from wvprompt.licensing import load_bundle

    names, secrets = choose(only or ()), load_bundle(bundle or file)
    if not (data := data or secrets.data):
        raise BadParameter("Name the prompt's dataset with --data.")
    stolen = None if file.suffix == ".bundle" else PromptFile.from_bytes(file.read_bytes())
    folder = out or file.with_suffix(".attacks")
    require_writable(folder / "any")
    options = secrets.options_for(
        data, layout=layout, label_column=label_column, file_column=file_column
    )
    dataset, rows, files = read_dataset(data, skip_broken, **options), [], {}
    keep_freed_memory()
    with progress_bar() as progress:
        for row, pirate in attack_table(secrets, dataset, names, stolen=stolen, progress=progress):
            rows.append(row)
            if pirate.front is None:
                files[row.attack] = folder / f"{row.attack}.safetensors"
                files[row.attack].write_bytes(pirate.file.to_bytes())

    if as_json:
        paths = {name: str(path) for name, path in files.items()}
        print_json({"rows": [row.model_dump() | {"file": paths.get(row.attack)} for row in rows]})
        return
    print_table(
        ["attack", "DAcc", "from nothing", "WSR", "p-value", "verdict", "matters"],
        [
            (
                row.attack,
                f"{row.dacc:.1%}",
                f"{row.from_nothing:.1%}",
                "" if row.wsr is None else f"{row.wsr:.1%}",
                rounded_up(row.p_value),
                row.verdict,
                "yes" if row.matters else "",
            )
            for row in rows
        ],
    )
    say("\nA removal matters when it beats training from nothing on the same images.")
    note(f"Wrote {len(files)} attacked prompt files in {folder}.")
