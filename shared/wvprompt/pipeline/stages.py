"""A whole job, in short resumable steps: train a prompt, prepare its marks, and measure it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from wvprompt.claims.claim import Claim, Probe
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.statistics import ALPHA
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.code import Code
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.marking import Marking
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.images import encode_png
from wvprompt.marks import sizes
from wvprompt.marks.claiming import clean_images
from wvprompt.marks.embedding import Embedder, code_steps
from wvprompt.marks.marker import Marker, new_marking
from wvprompt.marks.probes import Search
from wvprompt.pipeline import assessing, checkpoints, planning
from wvprompt.pipeline.checkpoints import Stage
from wvprompt.pipeline.planning import Start
from wvprompt.pipeline.rehearsal import Rehearsal, rehearsals
from wvprompt.pipeline.strength import optimised_strength, trained_strength
from wvprompt.pipeline.workload import workload
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.importing import check_import
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.training import metrics
from wvprompt.training.adapting import adapted
from wvprompt.training.deep import TRIAL_CANVAS, in_patches, trainer_for
from wvprompt.training.feed import Feed
from wvprompt.training.linear_probe import LinearProbe
from wvprompt.training.optimising import Resumable, arrays
from wvprompt.training.symmetry import choose_augmentation
from wvprompt.training.trainer import Trainer

W = TypeVar("W", bound=Resumable)

STEP_SECONDS = 15
CHECKED_IMAGES = 500  # Of the test split, on which each trained copy is measured.
LEAST_TAKEN = 0.85  # The share of the probes that a copy of a user's own model must learn.
_FELL_BACK = (
    "Training left the prompt clearly less accurate than the linear probe, so the probe took its "
    "place, with no trigger. Try a lower learning rate, or more images."
)
_UNKNOWN_IMAGES = (
    "The old version does not record which images it was trained on. If some are among these test "
    "images, every accuracy here is too high."
)
_WIDENED = (
    "The adapter's own layers could not hold the marks, so each copy adapts every linear layer. A "
    "licensee who deletes the added ones weakens the marks. An adapter of a higher rank, or the "
    "merged model, has no such part."
)


class TrainingJob:
    """Trains and marks one prompt. Each `checkpoints.Stage` is a method, which sets the next stage.

    With `start`, that prompt only gets new marks. If the job `continues`, the prompt is first
    trained further, into a new version. To resume a job, give the same arguments and its
    `checkpoint`. A checkpoint holds the owner's secrets, so keep it as private as a bundle.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        checkpoint: bytes | None = None,
        *,
        start: Start = None,
        continues: bool = False,
    ) -> None:
        given = planning.unmarked(start) if start else None
        self._old, self._trains = (given if continues else None), continues or not start
        self._trained_on = start.trained_on if isinstance(start, Bundle) else None
        self.recipe = planning.recipe_for(recipe, start)
        classes = planning.plan_classes(self.recipe, dataset, start, continues)
        unseen = dataset.unseen(self._trained_on)
        train, val, test = (s.relabel(classes) for s in (unseen.train, unseen.val, unseen.test))
        self.dataset = replace(unseen, classes=classes, train=train, val=val, test=test)
        # The current stage's worker, its state after the last step, and what later stages need.
        self._worker: Resumable | None = None
        self._learned: Tensors = {}
        self._kept: Tensors = {}

        if checkpoint is not None and (saved := checkpoints.read(checkpoint)):
            self._state, file, self._learned, self._kept = saved
            if self._state.recipe not in (recipe, self.recipe) or file.header.classes != classes:
                raise InvalidInputError("The checkpoint is of another recipe or dataset.")
            self.prompt = Prompt(file)
            self.recipe = self.recipe.model_copy(update=self._state.adapted)
            return
        if given:
            # An imported prompt may never have been checked against labelled images.
            is_import = isinstance(start, PromptFile) and start.untraceable == "uncoded"
            if is_import and not continues and dataset.labelled:
                check_import(given, dataset)
            self.prompt = _with_classes(given, classes)
            trigger = start.claim.trigger if isinstance(start, Bundle) and start.claim else None
        else:
            self.prompt, trigger = self._blank(), planning.new_trigger(classes, self.recipe)
        notes = [_UNKNOWN_IMAGES] if self._old and self._trained_on is None else []
        self._state = checkpoints.State(
            recipe=self.recipe, prompt=self.prompt.header, trigger=trigger, notes=notes
        )

    @property
    def done(self) -> bool:
        return "bundle" in self._kept

    def advance(self, progress: Progress = silent) -> None:
        """Work up to the next point that is worth a checkpoint."""
        if not self.done:
            getattr(self, f"_{self._state.stage}")(self._with_overall(progress))
        if self._worker:
            self._learned = self._worker.state()

    def finish(self, progress: Progress = silent) -> Bundle:
        while not self.done:
            self.advance(progress)
        return self.bundle()

    def checkpoint(self) -> bytes:
        return checkpoints.write(self._state, self.prompt.file(), self._learned, self._kept)

    def bundle(self) -> Bundle:
        """The result, once the job is done."""
        return Bundle.from_bytes(self._kept["bundle"].tobytes())

    def _prepare(self, progress: Progress) -> None:
        """Choose the augmentation, adapt the settings to the task, and fit the linear probe."""
        state, data, kind = self._state, self.dataset, self.recipe.augmentation
        if kind == "auto":
            feeds = Feed(data.train, self.prompt), Feed(data.val, self.prompt)
            side = in_patches(self.prompt, TRIAL_CANVAS)
            kind = choose_augmentation(self.prompt, *feeds, side, progress)
        state.augmentation, state.stage = kind, "begin" if self._trains else "survey"
        if not data.labelled or self.prompt.geometry.architecture:
            return  # A linear probe needs true labels, and a backbone with weights of its own.
        if self.recipe.adapt and self._trains:
            changes, probe = adapted(self.prompt, data, self.recipe, progress)
            self._start_again(changes | {"adapt": False})
            self._kept = {  # To fall back on, if training does worse than the linear probe.
                "probe_canvas": np.array(probe.canvas),
                "probe_right": probe.right_in_validation(),
                **prefixed("probe_head", arrays(probe.head())),
            }
        else:
            probe = LinearProbe(self.prompt, data, self.prompt.geometry.canvas, progress)
        if self._trains and not self._old and self.prompt.form.deep and self.prompt.pooled:
            self.prompt.assign(probe.head(self.prompt.geometry.blocks))
        state.linear_probe = probe.dacc()

    def _begin(self, progress: Progress) -> None:
        self._trainer(progress).begin(progress)
        self._state.stage = "train"

    def _train(self, progress: Progress) -> None:
        trainer = self._trainer(progress)
        trainer.run(progress, STEP_SECONDS)
        if not trainer.done:
            return
        if "probe_right" in self._kept and self.prompt.pooled:
            right = self._kept["probe_right"]
            val = Feed(self.dataset.val.take(slice(len(right))), self.prompt)
            if assessing.is_clearly_worse(metrics.predict(self.prompt, val) == val.labels, right):
                self._start_again({"canvas": int(self._kept["probe_canvas"]), "blocks": None})
                self.prompt.assign(under("probe_head", self._kept))
                self._state.trigger, self._state.notes = None, [_FELL_BACK]
        self._move_to("survey", {})

    def _survey(self, progress: Progress) -> None:
        """Choose the claim's clean images, and then which marks to make, if any."""
        state, recipe = self._state, self.recipe
        state.clean, usable = clean_images(self.prompt, self.dataset, state.trigger, progress)
        if len(usable) < 2 or not (recipe.code_bits or recipe.seal):
            state.stage = "assess"
        elif recipe.trains_marks:
            state.usable, state.stage = usable.tolist(), "search"
        else:
            images = self.dataset.train.take(slice(10 * recipe.code_bits))
            feed = Feed(images, self.prompt, progress)
            self._embedder().begin(feed, recipe.code_bits, usable, progress)
            state.stage = "embed"

    def _search(self, progress: Progress) -> None:
        """Find the probes of trained marks."""
        state, prompt, train = self._state, self.prompt, self.dataset.train
        bits = self.recipe.code_bits + self.recipe.seal_bits
        search = self._resumed(lambda: Search(prompt, train, bits, state.augmentation))
        search.run(progress, STEP_SECONDS)
        if search.done:
            asked = sizes.asked_clean([image.label for image in state.clean])
            found = search.result(np.array(state.usable), self.recipe.seal_bits, asked)
            marking = new_marking(prompt, train, found, self.recipe.learning_rate)
            state.probes, signs = found.probes, np.array(draw_signs(bits), np.int8)
            self._move_to("mark", replace(marking, rehearsal_signs=signs).tensors())

    def _mark(self, progress: Progress) -> None:
        """Train the rehearsal copy."""
        marker = self._marker()
        marker.run(progress, STEP_SECONDS)
        if not marker.done:
            return
        if self._may_force_marks() and marker.share_taken() < LEAST_TAKEN:
            self._force_marks()
        else:
            self._state.stage = "assess"

    def _embed(self, progress: Progress) -> None:
        """Learn optimised probes and their code vectors."""
        self._embedder().run(progress, STEP_SECONDS)
        if self._embedder().done:
            self._state.stage = "assess"

    def _assess(self, progress: Progress) -> None:
        """Choose the marks' strength, measure rehearsal copies, and make the bundle."""
        state, prompt, data = self._state, self.prompt, self.dataset
        file, unmarked = prompt.file(), metrics.evaluate(prompt, data.test, progress)
        code, probes, marking = Code({}), list[Probe](), None
        strength, copies = self.recipe.code_strength, list[Rehearsal]()
        if self._learned and not state.probes:
            code, probes = self._embedder().result()
        claim = self._claim(probes)
        if state.probes:
            marking, copy = self._final_marking(unmarked)
            strength, copies = marking.strength, [Rehearsal(copy, marking.rehearsal_signs.tolist())]
        elif claim and probes:
            val = Feed(data.val, prompt)
            strength = strength or optimised_strength(prompt, code, claim, val, progress)
            code = code.scaled(strength)
            copies = rehearsals(file, code, assessing.REHEARSALS)

        report, thumbnails = assessing.assess(
            prompt, unmarked, copies, claim, strength or 1, self.recipe, data, progress
        )
        new_head_p_value = report.code.new_head_p_value if report.code else None
        if marking and self._may_force_marks() and (new_head_p_value or 0) > ALPHA:
            return self._force_marks()
        if state.trigger:
            served = Prompt(copies[0].file) if copies else prompt
            assessing.add_wsr(report, served, data.test, state.trigger)
        if self._old:
            assessing.add_comparison(report, Prompt(self._old), data.test, unmarked.answers)
        report.linear_probe, report.augmentation = state.linear_probe, state.augmentation
        report.notes += state.notes

        if claim and claim.bits:
            claim = claim.model_copy(update={"code_digest": code.digest(file)})
        trained_on = self._trained_on
        if self._trains:
            hashes = data.train.hashes
            trained_on = hashes if trained_on is None else np.union1d(trained_on, hashes)
        made = file, code, claim, self.recipe, report
        bundle = Bundle(*made, marking=marking, trained_on=trained_on, thumbnails=thumbnails)
        state.clean, state.probes = [], None  # The bundle has them now.
        self._move_to("assess", {"bundle": np.frombuffer(bundle.to_bytes(), np.uint8)})

    def _may_force_marks(self) -> bool:
        """Whether to retry with `Marking.forced`. A user's own model may be hard to mark."""
        return not (self.dataset.labelled or self._marker().marking.forced)

    def _force_marks(self) -> None:
        self._state.notes += [_WIDENED] if self.prompt.form.rank else []
        self._move_to("mark", replace(self._marker().marking, forced=True).tensors())

    def _claim(self, optimised: list[Probe]) -> Claim | None:
        state, prompt = self._state, self.prompt
        if not (state.probes or optimised or state.trigger):
            return None
        return Claim(
            classes=prompt.classes,
            clean=state.clean,
            trigger=state.trigger,
            probes=optimised,
            trained=state.probes,
            licence_cap=self.recipe.licence_cap,
            input_side=prompt.geometry.image_side if prompt.form.deep else None,
        )

    def _final_marking(self, unmarked: metrics.Accuracy) -> tuple[Marking, PromptFile]:
        """Return the marking, now with its strength and test images, and the rehearsal copy."""
        marker, data, strength = self._marker(), self.dataset, self.recipe.code_strength
        if strength is None:
            val = Feed(data.val.take(slice(assessing.TUNING_IMAGES)), self.prompt)
            strength = trained_strength(self.prompt, marker.copy(1), val, data.labelled)
        copy = marker.copy(strength)
        test = Feed(data.test.take(slice(CHECKED_IMAGES)), self.prompt)
        return replace(
            marker.marking,
            strength=strength,
            tests=[encode_png(image) for image in test.sent(slice(None))],
            labels=test.labels,
            answers=unmarked.answers[: len(test)],
            rehearsal={name: copy.tensors[name] for name in copy.form.marked()},
        ), copy

    def _trainer(self, progress: Progress) -> Trainer:
        recipe = self.recipe.model_copy(update={"augmentation": self._state.augmentation})
        given = self.prompt, self.dataset.train, self.dataset.val, recipe, self._state.trigger
        return self._resumed(lambda: trainer_for(*given, progress=progress))

    def _marker(self) -> Marker:
        def make() -> Marker:
            assert self._state.probes
            marking = Marking.from_tensors(self._kept)
            signs = marking.rehearsal_signs.tolist()
            return Marker(self.prompt.file(), self._state.probes, marking, signs)

        return self._resumed(make)

    def _embedder(self) -> Embedder:
        return self._resumed(lambda: Embedder(self.prompt, code_steps(self.prompt, self.recipe)))

    def _resumed(self, make: Callable[[], W]) -> W:
        """Return the stage's worker. On first use, make it and restore it from the checkpoint."""
        if self._worker is None:
            self._worker = make()
            if self._learned:
                self._worker.restore(self._learned)
        return cast(W, self._worker)

    def _move_to(self, stage: Stage, kept: Tensors) -> None:
        """Go to `stage`, dropping the current worker and every tensor but those in `kept`."""
        self._state.stage, self._worker, self._learned, self._kept = stage, None, {}, kept

    def _start_again(self, changes: dict[str, object]) -> None:
        """Restart from a blank prompt with a changed recipe, which the bundle will record."""
        self._state.adapted |= changes
        self.recipe = self.recipe.model_copy(update=changes)
        self.prompt = self._blank()

    def _blank(self) -> Prompt:
        recipe = self.recipe
        return blank_prompt(self.dataset.classes, recipe.backbone, recipe.geometry, recipe.mapping)

    def _with_overall(self, progress: Progress) -> Progress:
        """Wrap `progress`, so that each update also gives the share of the whole job done."""
        stage = self._state.stage
        work = workload(self.prompt, self.recipe, self.dataset, self._trains)
        before = sum(list(work.values())[: list(work).index(stage)])

        def report(update: Update) -> None:
            worker = None if stage == "assess" else self._worker
            share = worker.step / worker.steps if worker else 0
            progress(replace(update, overall=(before + share * work[stage]) / sum(work.values())))

        return report


def _with_classes(file: PromptFile, classes: list[str]) -> Prompt:
    """Load a prompt for `classes`. If some are new, its mapping is blank, for training to fit."""
    header = file.header
    if classes == header.classes:
        return Prompt(file)
    wider = blank_prompt(classes, header.backbone, header.geometry, header.mapping)
    wider.assign({name: file.tensors[name] for name in file.form.shapes()})
    return wider
