"""Trains and attacks a study's prompts, keeping each result so that a stopped study resumes.

Processes that run the same study in one folder share its trials between them.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from wvprompt.attacks.pruning import prune
from wvprompt.attacks.tuning import tuner
from wvprompt.backbones.backbone import Backbone
from wvprompt.claims.trigger import Trigger
from wvprompt.files import overwrite
from wvprompt.formats.container import pack, unpack
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset, open_dataset
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.study.plan import Experiment, Trial
from wvprompt.study.result import PRUNED_PERCENTS, Answers, Result
from wvprompt.training import metrics
from wvprompt.training.feed import Feed, stamper
from wvprompt.training.trainer import Trainer, planned_images

CHECKPOINT_SECONDS = 30
TRIGGER = Trigger.public()


class _Checkpoint(BaseModel):
    format: Literal["study checkpoint"] = "study checkpoint"
    version: Literal[1] = 1


def run_study(
    experiments: Sequence[Experiment], folder: Path, progress: Progress = silent, **options: Any
) -> dict[str, Result]:
    """Run the trials, and return their results by key. `options` go to `open_dataset`."""
    trials = {trial.key: trial for each in experiments for trial in each.trials}
    folder.mkdir(parents=True, exist_ok=True)

    def waiting() -> list[Trial]:
        return [trial for key, trial in trials.items() if not (folder / f"{key}.json").exists()]

    # Load the backbones first, so that a failed download stops the study now, not after hours.
    for name in {trial.recipe.backbone for trial in waiting()}:
        Backbone.load(name)
    done = 0

    def report(update: Update) -> None:
        progress(replace(update, overall=done / len(trials)))

    opened = lru_cache(1)(lambda source: open_dataset(source, progress=report, **options))
    # The first pass skips what other processes are running. The second waits for them, and takes
    # over from any that was stopped.
    for blocking in (False, True):
        for trial in waiting():
            path = folder / trial.key
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), blocking=blocking):
                if trial not in (left := waiting()):
                    continue
                done, checkpoint = len(trials) - len(left), path.with_suffix(".checkpoint")
                result = _run_trial(trial, opened(trial.source), checkpoint, report)
                overwrite(path.with_suffix(".json"), result.model_dump_json().encode())
                checkpoint.unlink()
    done = len(trials)
    report(Update("trials", done, done))
    return {
        key: Result.model_validate_json((folder / f"{key}.json").read_bytes()) for key in trials
    }


def _run_trial(trial: Trial, dataset: Dataset, checkpoint: Path, progress: Progress) -> Result:
    dataset.require_trainable()
    prompt = _train(trial, dataset, checkpoint, progress)
    test = dataset.test.take(slice(trial.images.test))
    feed = Feed(test, prompt)
    others = np.flatnonzero(feed.labels != TRIGGER.target)

    def answers(of: Prompt) -> Answers:
        clean = metrics.predict(of, feed, progress=progress)
        triggered = metrics.predict(of, feed, others, stamper(TRIGGER, feed), progress)
        dacc = float(np.mean(clean == feed.labels))
        return Answers(dacc=dacc, clean=clean[others].tolist(), triggered=triggered.tolist())

    result = Result(classes=len(prompt.classes), target=TRIGGER.target, trained=answers(prompt))
    if trial.attacked:
        file = prompt.file()
        for curve, blocks in ((result.pruned_block, True), (result.pruned_all, False)):
            pruned = (prune(file, percent / 100, blocks=blocks) for percent in PRUNED_PERCENTS)
            curve += [answers(Prompt(each)) for each in pruned]
        own = dataset.val.take(slice(trial.images.tuning))
        trained_on = len(dataset.train.take(slice(trial.images.train)))
        result.tuning_share = len(own) / planned_images(trial.recipe, trained_on)
        for curve, warm_up in ((result.tuned, True), (result.tuned_without_warm_up, False)):
            pirate = tuner(Prompt(file), own, trial.recipe, warm_up=warm_up)
            while not pirate.done:
                pirate.advance(progress)
                if pirate.step % pirate.epoch_steps == 0:
                    curve.append(answers(pirate.prompt))
    return result


def _train(trial: Trial, dataset: Dataset, checkpoint: Path, progress: Progress) -> Prompt:
    recipe = trial.recipe
    prompt = blank_prompt(dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping)
    train = dataset.train.take(slice(trial.images.train))
    trigger = None if recipe.trigger == "none" else TRIGGER
    # No validation: like the paper, the study measures the last prompt, however it turned out.
    trainer = Trainer(prompt, train, None, recipe, trigger, progress=progress)
    if checkpoint.exists():
        trainer.restore(unpack(checkpoint.read_bytes(), _Checkpoint, 2**31)[1])
    else:
        trainer.begin(progress)
    due = 0.0
    while not trainer.done:
        trainer.advance(progress)
        if trainer.done or time.monotonic() > due:
            overwrite(checkpoint, pack(_Checkpoint(), trainer.state()))
            due = time.monotonic() + CHECKPOINT_SECONDS
    return prompt
