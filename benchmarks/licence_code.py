"""
Measures optimised probes on frames: strength, cost, robustness, tracing, and no false verdict.

    python -m benchmarks.licence_code [--recipe quick] [--data digits eurosat] [--seeds 0 1 2]
"""

import argparse
import json
import random

import numpy as np

from benchmarks import innocents
from benchmarks.common import WORK, record, source, trained
from wvprompt.attacks.colluding import average
from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.table import attack_table
from wvprompt.audit.local import audit_function
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.datasets import open_dataset
from wvprompt.training.passes import Passes

ROBUST_TO = ("prune-block-70", "prune-all-70", "fine-tune-third", "fine-tune", "jpeg-75")


def cost(bundle, dataset, licences):
    passes = Passes()
    files = [bundle.prompt, *map(bundle.copy, list(licences.values())[:10])]
    before, *after = (100 * Pirate(file, passes=passes).dacc(dataset.test) for file in files)
    costs = before - np.array(after)
    return {"dacc": before, "cost_mean": float(costs.mean()), "cost_worst": float(costs.max())}


def robustness(bundle, dataset):
    found = {}
    for row, _ in attack_table(bundle, dataset, ["none", *ROBUST_TO], baseline=None):
        measured = row.model_dump(include={"matches", "verdict", "named", "p_value", "queries"})
        found |= {f"{row.attack}_{name}": value for name, value in measured.items()}
    return found


def tracing(bundle, licences, leaks, pairs):
    """With one triggered sample an audit: the trigger has no say in who is named."""
    passes = Passes()

    def named(file):
        classify = Pirate(file, passes=passes).classify
        return audit_function(bundle.claim, licences, classify, m=1, seed=0).licensee

    leakers = random.sample(list(licences), leaks)
    pools = [random.sample(list(licences), 2) for _ in range(pairs)]
    pooled = [named(average([bundle.copy(licences[name]) for name in pool])) for pool in pools]
    one_of_two = sum(name in pool for name, pool in zip(pooled, pools, strict=True))
    return {
        "leaks": leaks,
        "leaks_named": sum(named(bundle.copy(licences[name])) == name for name in leakers),
        "pairs": pairs,
        "pairs_named": one_of_two,
        "pairs_third_named": pairs - one_of_two - pooled.count(None),
    }


def innocence(name, bundle, dataset):
    """The others' prompts are of the same data, seed and recipe."""
    unmarked = {"trigger": "none", "seal": False, "code_bits": 0}
    others = {
        other: trained(f"{name}-{other}", dataset, bundle.recipe.model_copy(update=changes))
        for other, changes in (("independent", unmarked), ("independent_marked", {}))
    }
    files = {other: each.rehearsal_copy() for other, each in others.items()}
    return {
        f"{row['suspect']}_{key}": value
        for row in innocents.audit_innocents(bundle.claim, files)
        for key, value in row.items()
        if key in ("verdict", "p_value") or "_under_" in key
    }


def title(arguments):
    return f"{arguments.recipe}{arguments.canvas or ''}"


def run(arguments, data, seed):
    """Each part's result is kept, so that several processes can share the work."""
    name = f"{title(arguments)}-{data}-{seed}"
    dataset = open_dataset(source(data))
    bundle = trained(
        name,
        dataset,
        make_recipe(arguments.recipe, form="frame", seed=seed, canvas=arguments.canvas),
    )
    licences = innocents.draw_licences(bundle.claim)
    parts = {
        "cost": lambda: cost(bundle, dataset, licences),
        "robustness": lambda: robustness(bundle, dataset),
        "tracing": lambda: tracing(bundle, licences, arguments.leaks, arguments.pairs),
        "innocence": lambda: innocence(name, bundle, dataset),
    }
    row = {"data": data, "seed": seed, "strength": bundle.report.code.strength}
    for part, measure_it in parts.items():
        path = WORK / f"{name}-{part}.json"
        if part in arguments.parts and not path.exists():
            path.write_text(json.dumps(measure_it()))
            print(name, path.read_text(), flush=True)
        row |= json.loads(path.read_text()) if path.exists() else {}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--canvas", type=int, help="if not the recipe's")
    parser.add_argument("--data", nargs="+", default=["digits", "eurosat"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--parts", nargs="*", default=["cost", "robustness", "tracing", "innocence"]
    )
    parser.add_argument("--leaks", type=int, default=34, help="for each seed")
    parser.add_argument("--pairs", type=int, default=10, help="for each seed")
    given = parser.parse_args()
    rows = [run(given, data, seed) for data in given.data for seed in given.seeds]
    record(f"licence-code-{title(given)}", rows)
