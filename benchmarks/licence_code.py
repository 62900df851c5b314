"""
Holds the licence code to its bars: strength, cost, robustness, tracing, and no false verdict.

    python -m benchmarks.licence_code [--recipe quick] [--data digits eurosat] [--seeds 0 1 2]
"""

import argparse
import json
import random

import numpy as np

from benchmarks import innocents
from benchmarks.common import WORK, record, source, trained
from wvprompt.attacks.catalogue import attacks
from wvprompt.attacks.editing import average
from wvprompt.attacks.theft import Theft
from wvprompt.audit.local import audit_function
from wvprompt.claims.draws import draw_signs
from wvprompt.formats.recipe import make_recipe
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics

ROBUST_TO = ("prune-block-70", "prune-all-70", "fine-tune-third", "fine-tune", "jpeg-75")
LICENCES = 1000


def cost(bundle, dataset, licences):
    before = metrics.evaluate(Prompt(bundle.prompt), dataset.test).dacc
    copies = (Prompt(bundle.copy(signs)) for signs in list(licences.values())[:10])
    costs = [100 * (before - metrics.evaluate(copy, dataset.test).dacc) for copy in copies]
    return {"dacc": 100 * before, "cost_mean": float(np.mean(costs)), "cost_worst": max(costs)}


def robustness(bundle, dataset, licences):
    theft, row = Theft([bundle.copy(licences["0"])], dataset.val, bundle.recipe), {}
    for name in ("none", *ROBUST_TO):
        outcome = audit_function(bundle.claim, licences, attacks()[name].mount(theft).classify)
        row[f"{name}_matches"] = outcome.matches
        row[f"{name}_named"] = outcome.licensee == "0"
        if name == "none":
            row |= {"none_p": outcome.p_value, "none_queries": outcome.queries}
    return row


def tracing(bundle, licences, leaks, pairs):
    """With one triggered sample an audit: the trigger has no say in who is named."""

    def named(file):
        return audit_function(bundle.claim, licences, Prompt(file).classify, m=1).licensee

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


def independent(dataset, recipe, **changes):
    """Another owner's prompt, from the same data, seed and recipe."""
    bundle = TrainingJob(dataset, recipe.model_copy(update=changes)).finish()
    return Prompt(bundle.copy(draw_signs(bundle.code.bits)))


def innocence(bundle, dataset):
    claim, recipe = bundle.claim, bundle.recipe
    plain = independent(dataset, recipe, trigger="none", code_bits=0)
    marked = independent(dataset, recipe)
    framing = innocents.framing_claim(claim, plain)
    licences = {str(number): draw_signs(len(claim.probes)) for number in range(LICENCES)}
    row = {}
    for name, outcome in innocents.audit_innocents(claim, framing, licences, plain, marked).items():
        row |= {f"{name}_matches": outcome.matches, f"{name}_verdict": outcome.verdict}
    answers = innocents.heard(framing, plain.classify(innocents.probe_images(framing)))
    rates = innocents.false_alarm_rates(answers)
    return (
        row
        | {"framed_counting": int(np.abs(answers).sum())}
        | {f"under_{k:g}": v for k, v in rates.items()}
    )


def title(arguments):
    return f"{arguments.recipe}{arguments.canvas or ''}"


def run(arguments, data, seed):
    """Each part's result is kept, so that several processes can share the work."""
    name = f"{title(arguments)}-{data}-{seed}"
    dataset = open_dataset(source(data))
    bundle = trained(
        name, dataset, make_recipe(arguments.recipe, seed=seed, canvas=arguments.canvas)
    )
    licences = {str(number): draw_signs(bundle.code.bits) for number in range(LICENCES)}
    parts = {
        "cost": lambda: cost(bundle, dataset, licences),
        "robustness": lambda: robustness(bundle, dataset, licences),
        "tracing": lambda: tracing(bundle, licences, arguments.leaks, arguments.pairs),
        "innocence": lambda: innocence(bundle, dataset),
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
