"""The paper's tables and curves, computed from the trials' answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wvprompt.evidence.statistics import PAPER_THRESHOLD, flips, paper_t_test, proposition_1
from wvprompt.study.plan import Experiment
from wvprompt.study.result import PRUNED_PERCENTS, Answers, Result

Table = list[dict[str, Any]]

SELECTIONS = 3
SAMPLES = 100
SAMPLE_SWEEP = (20, 40, 60, 80, 100, 150, 200)
# The percentage that a pruning pirate prunes. The paper does not state its own.
SCENARIO_PRUNING = 50
NUMBERINGS = 200
# The paper fine-tunes with its other settings unchanged, so its pirate has the warm-up.
NO_WARM_UP = "fine-tuning without warm-up"


def tabulate(experiments: Sequence[Experiment], results: Mapping[str, Result]) -> dict[str, Table]:
    tables: dict[str, Table] = defaultdict(list)
    for experiment in experiments:
        for name, rows in _rows(experiment, results).items():
            tables[name] += [experiment.marked.columns | row for row in rows]
    return dict(tables)


def _rows(experiment: Experiment, results: Mapping[str, Result]) -> dict[str, Table]:
    marked, clean = results[experiment.marked.key], results[experiment.clean.key].trained
    pruned = PRUNED_PERCENTS.index(SCENARIO_PRUNING)
    suspects = {
        "unauthorised": marked.trained,
        "fine-tuning": marked.tuned[-1],
        NO_WARM_UP: marked.tuned_without_warm_up[-1],
        "pruning-block": marked.pruned_block[pruned],
        "pruning-all": marked.pruned_all[pruned],
        "independent": clean,
    }
    curves = {"pruning-block": marked.pruned_block, "pruning-all": marked.pruned_all}
    tunings = {"fine-tuning": marked.tuned, NO_WARM_UP: marked.tuned_without_warm_up}
    available = len(marked.trained.triggered)
    samples = min(SAMPLES, available)

    def measures(answers: Answers) -> dict[str, float]:
        return {"dacc": answers.dacc, "wsr": marked.wsr(answers)}

    def tested(m: int) -> Table:
        return [
            {"scenario": name, "m": m, **p_values(marked, suspect, m)}
            for name, suspect in suspects.items()
        ]

    return {
        "scenarios": tested(samples),
        "renumbering": [
            {"scenario": name, **renumbered(marked, suspect, samples)}
            for name, suspect in suspects.items()
        ],
        "harmlessness": [{"clean_dacc": clean.dacc, **measures(marked.trained)}],
        "fine_tuning": [
            {"way": way, "epoch": epoch, "share": epoch * marked.tuning_share, **measures(answers)}
            for way, curve in tunings.items()
            for epoch, answers in enumerate([marked.trained, *curve])
        ],
        "pruning": [
            {"way": way, "percent": percent, **measures(answers)}
            for way, curve in curves.items()
            for percent, answers in zip(
                [0, *PRUNED_PERCENTS], [marked.trained, *curve], strict=True
            )
        ],
        "samples": [
            row for m in SAMPLE_SWEEP if experiment.sweep and m <= available for row in tested(m)
        ],
        "poisoning": [
            {"rate": trial.recipe.poisoning_rate, **measures(results[trial.key].trained)}
            for trial in experiment.sweep
        ],
    }


def p_values(owner: Result, suspect: Answers, m: int) -> dict[str, float]:
    """The three trigger tests, each averaged over three selections of `m` samples."""
    found = []
    for selection in range(SELECTIONS):
        rows = _selected(suspect, selection, m)
        own, theirs = np.take(owner.trained.triggered, rows), np.take(suspect.triggered, rows)
        fired, already = theirs == owner.target, np.take(suspect.clean, rows) == owner.target
        found.append(
            [
                paper_t_test(own.tolist(), theirs.tolist()),
                proposition_1(fired.tolist(), already.tolist()),
                flips(int(np.sum(fired & ~already)), m),
            ]
        )
    means = np.array(found).mean(0).tolist()
    return dict(zip(("paper_t_test", "proposition_1", "flips"), means, strict=True))


def renumbered(owner: Result, suspect: Answers, m: int) -> dict[str, float | None]:
    """Repeat the t-test on the same answers under many random numberings of the classes."""
    rows, random = _selected(suspect, 0, m), np.random.default_rng(0)
    answers = np.array([owner.trained.triggered, suspect.triggered])[:, rows]
    orders = (random.permutation(owner.classes) for _ in range(NUMBERINGS))
    found = np.array([paper_t_test(*order[answers].tolist()) for order in orders])
    return {
        "as_numbered": paper_t_test(*answers.tolist()),
        "lowest": float(found.min()),
        "median": float(np.median(found)),
        "highest": float(found.max()),
        "called_pirated": float(np.mean(found > PAPER_THRESHOLD)),
    }


def _selected(answers: Answers, selection: int, m: int) -> list[int]:
    rows = np.random.default_rng(selection).permutation(len(answers.triggered))
    return [int(row) for row in rows[:m]]
