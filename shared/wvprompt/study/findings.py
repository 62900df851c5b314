"""Each claim of the paper, beside how often it held in a study."""

from collections.abc import Iterable, Mapping
from typing import Any

from wvprompt.evidence.statistics import PAPER_THRESHOLD
from wvprompt.study.tables import NO_WARM_UP, Table


def findings(tables: Mapping[str, Table]) -> Table:
    found = []
    for beta in dict.fromkeys(row["beta"] for row in tables["harmlessness"]):
        own = {name: [r for r in rows if r["beta"] == beta] for name, rows in tables.items()}
        found += [
            {"claim": claim, "beta": beta, "held": sum(cases), "cases": len(cases)}
            for claim, cases in _checked(own).items()
            if cases
        ]
    return found


def _checked(tables: Mapping[str, Table]) -> dict[str, list[bool]]:
    """Whether each claim held, in each case that tests it."""
    scenarios, harmlessness = tables["scenarios"], tables["harmlessness"]
    start = {_setting(row): row for row in harmlessness}
    epochs = [row for row in tables["fine_tuning"] if row["epoch"]]
    tuned = [row for row in epochs if row["way"] != NO_WARM_UP]

    def moved(row: dict[str, Any], measure: str) -> float:
        return float(abs(row[measure] - start[_setting(row)][measure]))

    def steady(way: str, most: int) -> Iterable[bool]:
        rows = (r for r in tables["pruning"] if r["way"] == way and 0 < r["percent"] <= most)
        return (max(moved(row, "dacc"), moved(row, "wsr")) <= 0.05 for row in rows)

    def flm_leads() -> Iterable[bool]:
        for row in (r for r in harmlessness if r["mapping"] == "flm"):
            alike = [r["dacc"] for r in harmlessness if _setting(r)[:2] == _setting(row)[:2]]
            if len(alike) > 1:
                yield row["dacc"] == max(alike)

    claims: dict[str, Iterable[bool]] = {
        "The t-test gives pirates p > 1e-7": (
            row["paper_t_test"] > PAPER_THRESHOLD
            for row in scenarios
            if row["scenario"] not in ("independent", NO_WARM_UP)
        ),
        "The t-test gives independent prompts p < 1e-19": (
            row["paper_t_test"] < 1e-19 for row in scenarios if row["scenario"] == "independent"
        ),
        "The watermark costs under 5 points of DAcc": (
            row["clean_dacc"] - row["dacc"] < 0.05 for row in harmlessness
        ),
        "FLM is the most accurate mapping": flm_leads(),
        "WSR stays over 82% in each epoch of fine-tuning": (row["wsr"] > 0.82 for row in tuned),
        "It does so without the warm-up too": (
            row["wsr"] > 0.82 for row in epochs if row["way"] == NO_WARM_UP
        ),
        "DAcc stays within 3 points in each epoch of fine-tuning": (
            moved(row, "dacc") <= 0.03 for row in tuned
        ),
        "Pruning-block up to 40% moves DAcc and WSR by at most 5 points": steady(
            "pruning-block", 40
        ),
        "Pruning-all up to 50% moves DAcc and WSR by at most 5 points": steady("pruning-all", 50),
        "WSR is over 90% at 1% poisoning": (
            row["wsr"] > 0.9 for row in tables["poisoning"] if row["rate"] == 0.01
        ),
    }
    return {claim: list(cases) for claim, cases in claims.items()}


def _setting(row: dict[str, Any]) -> tuple[str, str, str]:
    return row["dataset"], row["backbone"], row["mapping"]
