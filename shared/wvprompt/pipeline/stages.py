"""A whole job, in short resumable steps: train, embed the licence code, tune it and measure."""

import secrets
import time
from dataclasses import replace

import torch

from wvprompt.claims.claim import Claim
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.code import Code
from wvprompt.formats.container import Tensors
from wvprompt.formats.recipe import Recipe
from wvprompt.marks.claiming import clean_images
from wvprompt.marks.embedding import Embedder, usual_steps
from wvprompt.pipeline import checkpoints
from wvprompt.pipeline.assessing import assess
from wvprompt.pipeline.planning import Start, describing, require_feasible
from wvprompt.pipeline.rehearsal import tune_strength
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.feed import Feed
from wvprompt.training.optimising import arrays
from wvprompt.training.trainer import Trainer, blank_prompt, planned_images

STEP_SECONDS = 15


class TrainingJob:
    """
    With `start`, that prompt is given a new code and is not trained. A checkpoint holds the
    owner's secrets, so keep it as private as a bundle.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        checkpoint: bytes | None = None,
        *,
        start: Start = None,
    ) -> None:
        dataset.require_trainable()
        self.dataset, self.recipe = dataset, recipe
        # What the current stage has learned, and the objects that work on it.
        self._learned: Tensors = {}
        self._trainer: Trainer | None = None
        self._embedder: Embedder | None = None
        if checkpoint is not None:
            self._state, file, self._learned = checkpoints.read(checkpoint)
            if self._state.recipe != recipe or not {*dataset.classes} <= {*file.header.classes}:
                raise InvalidInputError("The checkpoint is of another recipe or dataset.")
            self.prompt = Prompt(file)
            return
        if start is None:
            require_feasible(recipe, dataset.classes)
            self.prompt = blank_prompt(
                dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping
            )
            trigger = choose_trigger(dataset.classes, recipe)
        elif isinstance(start, Bundle):
            self.prompt = Prompt(start.prompt)
            trigger = start.claim.trigger if start.claim else None
        else:
            self.prompt, trigger = Prompt(start), None
        if start:
            require_feasible(describing(recipe, start), self.prompt.classes)
            dataset.everything.relabel(self.prompt.classes)  # Refuses classes that it lacks.
        self._state = checkpoints.State(
            stage="survey" if start else "begin",
            recipe=recipe,
            prompt=self.prompt.header,
            retrains=start is None,
            trigger=trigger,
        )

    @property
    def done(self) -> bool:
        return self._state.stage == "done"

    @property
    def _code_steps(self) -> int:
        return self.recipe.code_steps or usual_steps(self.prompt)

    def advance(self, progress: Progress = silent) -> None:
        """Work up to the next point that is worth a checkpoint."""
        stage, report = self._state.stage, self._overall(progress)
        deadline = time.monotonic() + STEP_SECONDS
        work = {
            "begin": self._begin,
            "train": self._train,
            "survey": self._survey,
            "embed": self._embed,
            "tune": self._tune,
            "assess": self._assess,
        }
        while not self.done:
            work[stage](report)
            if self._state.stage != stage or time.monotonic() >= deadline:
                break

    def finish(self, progress: Progress = silent) -> Bundle:
        while not self.done:
            self.advance(progress)
        return self.bundle()

    def checkpoint(self) -> bytes:
        learned = self._learned
        if self._trainer:
            learned = self._trainer.state()
        elif self._embedder:
            learned = arrays(self._embedder.learned)
        return checkpoints.write(self._state, self.prompt.file(), learned)

    def bundle(self) -> Bundle:
        if self._state.report is None:
            raise RuntimeError("The job has not finished.")
        return Bundle(self.prompt.file(), *self._marks(), self.recipe, self._state.report)

    def _begin(self, progress: Progress) -> None:
        self._training(progress).begin(progress)
        self._state.stage = "train"

    def _train(self, progress: Progress) -> None:
        trainer = self._training(progress)
        trainer.advance(progress)
        if trainer.done:
            self._trainer, self._learned, self._state.stage = None, {}, "survey"

    def _survey(self, progress: Progress) -> None:
        state, bits = self._state, self.recipe.code_bits
        state.clean, usable = clean_images(self.prompt, self.dataset, state.trigger, progress)
        state.stage = "assess"
        if bits and len(usable) >= 2:
            train = self.dataset.train.take(slice(10 * bits)).relabel(self.prompt.classes)
            feed = Feed(train, self.prompt, progress)
            _unpredictable()
            self._learned = Embedder.begin(self.prompt, feed, bits, usable, progress)
            state.stage = "embed"

    def _embed(self, progress: Progress) -> None:
        _unpredictable()
        self._embedding().advance(progress)
        if self._embedding().done:
            self._state.stage = "tune"

    def _tune(self, progress: Progress) -> None:
        (code, claim), strength = self._marks(), self.recipe.code_strength
        if claim and strength is None:
            val = Feed(self.dataset.val.relabel(self.prompt.classes), self.prompt)
            strength = tune_strength(self.prompt, code, claim, val, progress)
        self._state.strength, self._state.stage = strength or 1, "assess"

    def _assess(self, progress: Progress) -> None:
        (code, claim), state = self._marks(), self._state
        test = self.dataset.test
        state.report = assess(self.prompt, code, state.strength, claim, self.recipe, test, progress)
        state.stage = "done"

    def _training(self, progress: Progress) -> Trainer:
        if self._trainer is None:
            train, val, trigger = self.dataset.train, self.dataset.val, self._state.trigger
            self._trainer = Trainer(
                self.prompt, train, val, self.recipe, trigger, progress=progress
            )
            if self._learned:
                self._trainer.restore(self._learned)
        return self._trainer

    def _embedding(self) -> Embedder:
        self._embedder = self._embedder or Embedder(self.prompt, self._code_steps, self._learned)
        return self._embedder

    def _marks(self) -> tuple[Code, Claim | None]:
        state = self._state
        code, probes = self._embedding().result() if self._learned else (Code({}), [])
        if not (probes or state.trigger):
            return code, None
        return code.scaled(state.strength), Claim(
            classes=self.prompt.classes,
            clean=state.clean,
            trigger=state.trigger,
            probes=probes,
            licence_cap=self.recipe.licence_cap,
        )

    def _overall(self, progress: Progress) -> Progress:
        """Adds the share of the whole job, by each stage's work in passes of an image."""
        recipe, dataset, stage = self.recipe, self.dataset, self._state.stage
        work = {
            "begin": self._state.retrains * len(dataset.train) / 2,
            "train": self._state.retrains * 1.3 * planned_images(recipe, len(dataset.train)),
            "survey": 6 * recipe.code_bits + 200,
            "embed": 2.5 * recipe.code_bits * self._code_steps,
            "tune": 2 * len(dataset.val),
            "assess": 4 * len(dataset.test) + 8 * recipe.code_bits,
            "done": 0,
        }
        before = sum(list(work.values())[: list(work).index(stage)])
        main = {"fitting the mapping": "begin", "training": "train", "embedding the code": "embed"}
        reached = 0.0

        def report(update: Update) -> None:
            nonlocal reached
            if main.get(update.stage) == stage:
                reached = update.done / update.total
            elif stage == "train" and self._trainer:
                reached = self._trainer.step / self._trainer.steps
            progress(replace(update, overall=(before + reached * work[stage]) / sum(work.values())))

        return report


def choose_trigger(classes: list[str], recipe: Recipe) -> Trigger | None:
    target = None if recipe.target is None else classes.index(recipe.target)
    if recipe.trigger == "public":
        return Trigger.public() if target is None else Trigger.public(target)
    return Trigger.secret(len(classes), target) if recipe.trigger == "secret" else None


def _unpredictable() -> None:
    """The code is a secret, so the training seed must not lead to it."""
    torch.manual_seed(secrets.randbits(63))
