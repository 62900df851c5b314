"""A study's tables as CSV files, and as one HTML page that needs nothing else."""

import base64
import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from wvprompt.files import as_cell
from wvprompt.study.findings import findings
from wvprompt.study.plan import Trial
from wvprompt.study.tables import NUMBERINGS, SCENARIO_PRUNING, Table

# For each table with curves: its x axis, what tells lines apart, and a y axis for each panel.
CURVES = {
    "fine_tuning": ("epoch", ["mapping", "way"], ["dacc", "wsr"]),
    "pruning": ("percent", ["mapping", "way"], ["dacc", "wsr"]),
    "samples": ("m", ["mapping", "scenario"], ["paper_t_test", "flips"]),
    "poisoning": ("rate", ["mapping"], ["dacc", "wsr"]),
}


def write_report(tables: Mapping[str, Table], example: Trial, folder: Path) -> Path:
    """Write the CSV files and the page. `example` is any trial, from which the scale is shown."""
    tables = {name: rows for name, rows in {"findings": findings(tables), **tables}.items() if rows}
    for name, rows in tables.items():
        _write_csv(folder / f"{name}.csv", rows)
    plots = {name: _plots(tables[name], *axes) for name, axes in CURVES.items() if name in tables}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("wvprompt.study"), autoescape=True)
    page = templates.get_template("report.html").render(
        tables=tables, plots=plots, trial=example, pruning=SCENARIO_PRUNING, numberings=NUMBERINGS
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    return folder / "report.html"


def _write_csv(path: Path, rows: Table) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(map(as_cell, row.values()) for row in rows)])


def _plots(rows: Table, x: str, lines: Sequence[str], ys: Sequence[str]) -> dict[str, str]:
    """A PNG in base64 for each dataset, backbone and beta."""
    groups: dict[str, dict[str, Table]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        title = f"{row['dataset']}, {row['backbone']}, β = {row['beta']:g}"
        groups[title][" ".join(row[k] for k in lines)].append(row)
    plots = {}
    for title, curves in groups.items():
        figure = Figure(figsize=(10, 3.2), layout="constrained")
        for axes, y in zip(figure.subplots(1, len(ys)), ys, strict=True):
            for label, points in curves.items():
                axes.plot([p[x] for p in points], [p[y] for p in points], ".-", label=label)
            if y in ("dacc", "wsr"):
                axes.set(xlabel=x, ylabel={"dacc": "DAcc", "wsr": "WSR"}[y], ylim=(0, 1.03))
            else:
                axes.set(xlabel=x, ylabel=f"p-value of {y}", yscale="log")
            axes.grid(alpha=0.3)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=110)
        plots[title] = base64.b64encode(image.getvalue()).decode()
    return plots
