"""`wvprompt attack`: do to your own prompt what a pirate would."""

import csv
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import wvprompt
from wvprompt.allocator import keep_freed_memory
from wvprompt.attacks.row import Row
from wvprompt.files import require_writable
from wvprompt_cli.datasets import Reader
from wvprompt_cli.options import AsJson, PromptPath
from wvprompt_cli.output import note, p_text, print_json, print_table, progress_bar, say
from wvprompt_cli.reading import read_prompt


def attack(
    file: PromptPath,
    reader: Reader,
    data: Annotated[str | None, Option(help="The prompt's dataset, if it has moved.")] = None,
    only: Annotated[
        list[str] | None,
        Option(help="Run the attacks whose names start so, a stack A+B, or all. May be repeated."),
    ] = None,
    skip: Annotated[
        list[str] | None, Option(help="Leave out these attacks and their stacks. May be repeated.")
    ] = None,
    baseline: Annotated[
        bool, Option(help="Also train a prompt from nothing on the pirate's images, to compare.")
    ] = False,
    spoilt: Annotated[bool, Option(help="Also audit pirates who lost over 3 points.")] = True,
    max_queries: Annotated[int | None, Option(min=1, help="Each audit's most queries.")] = None,
    until: Annotated[
        float, Option(min=1e-300, max=1e-6, help="The p-value at which an audit stops.")
    ] = 1e-12,
    bundle: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The bundle, if not beside FILE.")
    ] = None,
    out: Annotated[
        Path | None, Option(file_okay=False, help="The folder to write in, if not NAME.attacks.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Attack a copy of your prompt, and audit each result.

    Each row goes to a CSV file as soon as it is known. An attack that only changes the prompt also
    writes that prompt. Colluders' copies are kept in the same folder, for the next run.
    """
    from wvprompt.attacks.catalogue import choose
    from wvprompt.attacks.table import attack_table
    from wvprompt.licensing.local import kept_licences

    secrets = wvprompt.load_bundle(bundle or file)
    names = choose(only or (), skip or (), secrets)
    if not (data := data or secrets.data):
        raise BadParameter("Name the prompt's dataset with --data.")
    stolen = None if file.suffix == ".bundle" else read_prompt(file)
    licences = []
    if stolen and secrets.claim and secrets.marking:
        licences = kept_licences(bundle or file, secrets.claim.digest(), [])
    folder = out or file.with_suffix(".attacks")
    table = folder / time.strftime("table-%Y%m%d-%H%M%S.csv")
    require_writable(table)
    dataset, rows, files = reader.read(data, **secrets.options_for(data, **reader.given)), [], {}
    keep_freed_memory()
    with progress_bar() as progress:
        for row, pirate in attack_table(
            secrets,
            dataset,
            names,
            stolen=stolen,
            known=[licence.signs for licence in licences],
            colluders=folder / "colluders",
            audit_spoilt=spoilt,
            baseline="train" if baseline else None,
            progress=progress,
            max_queries=max_queries,
            until=until,
        ):
            rows.append(row)
            _append(table, row)
            if pirate.is_only_a_file:
                files[row.attack] = folder / f"{row.attack}.safetensors"
                files[row.attack].write_bytes(pirate.file.to_bytes())
            named = f", {row.named} named" if row.named else ""
            note(f"{row.attack}: DAcc {row.dacc:.1%}, {row.verdict}{named}")

    if as_json:
        print_json(rows=[r.model_dump() | {"file": files.get(r.attack)} for r in rows], table=table)
    else:
        _show(rows)
    note(f"Wrote {table}, and {len(files)} attacked prompt files beside it.")


def _append(path: Path, row: Row) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, Row.model_fields, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row.model_dump())


def _show(rows: Sequence[Row]) -> None:
    cells = [_cells(row) for row in rows]
    columns = [name for name in cells[0] if any(each[name] for each in cells)]
    print_table(columns, [[each[name] for name in columns] for each in cells])
    say(f"\nThe stolen copy's DAcc is {rows[0].stolen_dacc:.1%}.")
    if rows[0].from_nothing is not None:
        say(f"Training from nothing on the pirate's images gives {rows[0].from_nothing:.1%}.")
    if wrong := [row.attack for row in rows if row.named == "innocent"]:
        say(f"AN INNOCENT LICENSEE WAS NAMED after: {', '.join(wrong)}.")


def _cells(row: Row) -> dict[str, str | None]:
    labels = f"{row.pirate_queries:,} labels" if row.pirate_queries else None
    return {
        "attack": row.attack,
        "DAcc": f"{row.dacc:.1%}",
        "within 3": "yes" if row.within else "no",
        "WSR": None if row.wsr is None else f"{row.wsr:.1%}",
        "verdict": row.verdict,
        "named": row.named,
        "code p": p_text(row.code_p_value),
        "seal p": p_text(row.seal_p_value),
        "queries": None if row.queries is None else f"{row.queries:,}",
        "probes flagged": None if row.flagged is None else f"{row.flagged:.1%}",
        "matters": "yes" if row.matters else "",
        "the pirate used": ", ".join(filter(None, [row.setting, labels])),
    }
