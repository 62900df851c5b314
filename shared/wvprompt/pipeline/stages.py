"""A whole job, in short resumable steps: seal and train, embed the licence code, and measure."""

import secrets
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wvprompt.claims.claim import Claim
from wvprompt.claims.seal import SealDraw
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.code import Code
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.recipe import Recipe
from wvprompt.marks.claiming import answered, clean_images
from wvprompt.marks.doubt import Search
from wvprompt.marks.embedding import Embedder, usual_steps
from wvprompt.marks.seal import make_seal
from wvprompt.pipeline import checkpoints, planning
from wvprompt.pipeline.assessing import assess
from wvprompt.pipeline.planning import Start, Verifier
from wvprompt.pipeline.rehearsal import Rehearser, tune_strength
from wvprompt.pipeline.spreading import spread_code
from wvprompt.pipeline.workload import workload
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset, Split
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.training import metrics
from wvprompt.training.adapting import adapted
from wvprompt.training.deep import TRIAL_CANVAS, in_patches, trainer_for
from wvprompt.training.feed import Feed
from wvprompt.training.optimising import arrays
from wvprompt.training.probing import linear_probe
from wvprompt.training.sealing import Sealer
from wvprompt.training.symmetry import choose_augmentation
from wvprompt.training.trainer import Trainer, planned_images

STEP_SECONDS = 15
_MARKS = ("trigger", "seal", "seal_draw")  # Those that training puts in.


class TrainingJob:
    """
    With `start`, that prompt is given a new code, and is trained only if it is to have a new seal.
    A checkpoint holds the owner's secrets, so keep it as private as a bundle.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        checkpoint: bytes | None = None,
        *,
        start: Start = None,
        verifier: Verifier | None = None,
    ) -> None:
        self.dataset, self.recipe = dataset, planning.describing(recipe, start)
        self._verifier = verifier
        planning.require_enough(self.recipe, dataset)
        # What the current stage has learned, and the objects that work on it.
        self._learned: Tensors = {}
        self._trainer: Trainer | None = None
        self._embedder: Embedder | None = None
        if checkpoint is not None:
            self._state, saved, self._learned = checkpoints.read(checkpoint)
            known = self._state.recipe in (recipe, self.recipe)
            if not known or not {*dataset.classes} <= {*saved.header.classes}:
                raise InvalidInputError("The checkpoint is of another recipe or dataset.")
            self.prompt = Prompt(saved)
            self.recipe = self.recipe.model_copy(update=self._state.adapted)
            return
        recipe, claim = self.recipe, start.claim if isinstance(start, Bundle) else None
        file = start.prompt if isinstance(start, Bundle) else start
        planning.require_feasible(recipe, file.header.classes if file else dataset.classes)
        if file:
            self.prompt = Prompt(file)
            dataset.everything.relabel(self.prompt.classes)  # Refuses classes that it lacks.
        else:
            self.prompt = self._blank()
        kept = {name: getattr(claim, name) if claim else None for name in _MARKS}
        self._state = checkpoints.State(
            stage="prepare",
            recipe=recipe,
            prompt=self.prompt.header,
            retrains=start is None,
            **kept if start else {"trigger": choose_trigger(dataset.classes, recipe)},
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
            "prepare": self._prepare,
            "draw": self._draw,
            "begin": self._begin,
            "train": self._train,
            "survey": self._survey,
            "embed": self._embed,
            "tune": self._tune,
            "probe": self._probe,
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
        file, (code, claim) = self.prompt.file(), self._marks()
        if claim and code.bits:
            claim = claim.model_copy(update={"code_digest": code.digest(file)})
        return Bundle(file, code, claim, self.recipe, self._state.report)

    def _prepare(self, progress: Progress) -> None:
        """The seal is saved before its draw, so that a job which dies there draws only once."""
        state, kind = self._state, self.recipe.augmentation
        if kind == "auto":
            side = in_patches(self.prompt, TRIAL_CANVAS)
            kind = choose_augmentation(self.prompt, *self._feeds(), side, progress)
        state.augmentation = kind
        if self.recipe.adapt and state.retrains:
            self._adapt(progress)
        state.stage = "begin" if state.retrains else "survey"
        if self.recipe.seal:
            prompt, trained = self.prompt, not state.retrains
            clean = clean_images(prompt, self.dataset, state.trigger, progress, trained=trained)
            state.seal, state.stage = make_seal(prompt, clean, self.dataset.val), "draw"

    def _adapt(self, progress: Progress) -> None:
        state = self._state
        state.adapted = adapted(
            self.prompt, *self._feeds(), self.recipe, state.augmentation, progress
        )
        state.adapted["adapt"] = False  # So the bundle's recipe repeats the job as it ran.
        self.recipe = self.recipe.model_copy(update=state.adapted)
        self.prompt = self._blank()
        state.prompt = self.prompt.header

    def _draw(self, progress: Progress) -> None:
        state = self._state
        assert state.seal
        progress(Update("drawing the seal", 0, 1))
        state.seal_draw = self._verifier.draw_seal(state.seal) if self._verifier else SealDraw()
        state.stage = "begin" if state.retrains else "train"

    def _begin(self, progress: Progress) -> None:
        self._training(progress).begin(progress)
        self._state.stage = "train"

    def _train(self, progress: Progress) -> None:
        trainer = self._training(progress)
        trainer.advance(progress)
        if trainer.done:
            self._trainer, self._learned, self._state.stage = None, {}, "survey"

    def _survey(self, progress: Progress) -> None:
        state, prompt, bits = self._state, self.prompt, self.recipe.code_bits
        # An audit sends an image once, if the seal and the code share it.
        clean = state.seal.clean if state.seal else None
        clean = clean or clean_images(prompt, self.dataset, state.trigger, progress)
        state.clean, usable = answered(prompt, clean, state.trigger)
        state.stage = "embed" if bits and len(usable) >= 2 else "probe"
        if state.stage == "embed" and self._spreads:
            self._learned = {"usable": usable}
        elif state.stage == "embed":
            feed = self._feed(self.dataset.train.take(slice(10 * bits)), progress)
            _unpredictable()
            self._learned = Embedder.begin(prompt, feed, bits, usable, progress)

    def _embed(self, progress: Progress) -> None:
        if self._spreads:
            search = self._search()
            search.advance()
            progress(Update("embedding the code", search.tried, search.total))
            self._learned, self._state.stage = search.found, "probe" if search.done else "embed"
            return
        _unpredictable()
        self._embedding().advance(progress)
        if self._embedding().done:
            self._state.stage = "tune"

    def _tune(self, progress: Progress) -> None:
        (code, claim), strength = self._marks(), self.recipe.code_strength
        if claim and strength is None:
            val = self._feed(self.dataset.val)
            strength = tune_strength(self.prompt, code, claim, val, progress)
        self._state.strength, self._state.stage = strength or 1, "probe"

    def _probe(self, progress: Progress) -> None:
        """From as many images as the prompt saw. A canvas that the job shrank would handicap it."""
        images = planned_images(self.recipe, len(self.dataset.train))
        canvas = max(self._state.recipe.canvas, self.prompt.geometry.canvas)
        probe = linear_probe(self.prompt, self.dataset, images, canvas, progress)
        self._state.linear_probe = metrics.evaluate(probe, self.dataset.test, progress).dacc
        self._state.stage = "assess"

    def _assess(self, progress: Progress) -> None:
        state, recipe, rehearser = self._state, self.recipe, Rehearser(self.prompt)
        if self._spreads and self._learned:
            val = self._feed(self.dataset.val)
            made, claimed, state.strength = spread_code(
                rehearser, self._search(), val, recipe, lambda s: self._claim(spread=s), progress
            )
            stored = np.frombuffer(claimed.to_bytes(), np.uint8)
            self._learned = {**prefixed("code", made.tensors), "claim": stored}
        (code, claim), test = self._marks(), self.dataset.test
        report = assess(rehearser, code, state.strength, claim, recipe, test, progress)
        report.linear_probe, report.augmentation = state.linear_probe, state.augmentation
        state.report, state.stage = report, "done"

    @property
    def _spreads(self) -> bool:
        return self.recipe.code == "spread"

    def _feed(self, split: Split, progress: Progress = silent) -> Feed:
        return Feed(split.relabel(self.prompt.classes), self.prompt, progress)

    def _feeds(self) -> tuple[Feed, Feed]:
        return self._feed(self.dataset.train), self._feed(self.dataset.val)

    def _blank(self) -> Prompt:
        recipe = self.recipe
        return blank_prompt(self.dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping)

    def _training(self, progress: Progress) -> Trainer:
        if self._trainer is None:
            state, prompt, sealer = self._state, self.prompt, None
            if state.seal and state.seal_draw:
                rate = self.recipe.seal_rate * self.recipe.learning_rate
                sealer = Sealer(prompt, state.seal, state.seal_draw.nonce, rate)
            recipe = self.recipe.model_copy(update={"augmentation": state.augmentation})
            train, val = (s.relabel(prompt.classes) for s in (self.dataset.train, self.dataset.val))
            self._trainer = trainer_for(
                prompt, train, val, recipe, state.trigger, sealer=sealer, progress=progress
            )
            if self._learned:
                self._trainer.restore(self._learned)
        return self._trainer

    def _search(self) -> Search:
        probes = self.recipe.code_probes
        feed = self._feed(self.dataset.train.take(slice(probes)))
        return Search(self.prompt, feed, probes, self._state.augmentation, self._learned)

    def _embedding(self) -> Embedder:
        self._embedder = self._embedder or Embedder(self.prompt, self._code_steps, self._learned)
        return self._embedder

    def _marks(self) -> tuple[Code, Claim | None]:
        state, learned = self._state, self._learned
        if "claim" in learned:
            return Code(under("code", learned)), Claim.from_bytes(learned["claim"].tobytes())
        code, probes = self._embedding().result() if learned else (Code({}), [])
        marked = probes or state.trigger or state.seal
        return code.scaled(state.strength), self._claim(probes=probes) if marked else None

    def _claim(self, **code: Any) -> Claim:
        marks = {name: getattr(self._state, name) for name in _MARKS}
        return Claim(
            classes=self.prompt.classes,
            clean=self._state.clean,
            licence_cap=self.recipe.licence_cap,
            input_side=self.prompt.geometry.image_side if self.prompt.form.deep else None,
            **marks | code,
        )

    def _overall(self, progress: Progress) -> Progress:
        """Adds the share of the whole job."""
        stage = self._state.stage
        work = workload(self.recipe, self.dataset, self._state.retrains, self._code_steps)
        before = sum(list(work.values())[: list(work).index(stage)])
        main = {
            "fitting the mapping": "begin",
            "training": "train",
            "embedding the code": "embed",
            "fitting the linear probe": "probe",
        }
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
