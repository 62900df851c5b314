"""The linear probe: what the backbone does for a task with a head alone, and no prompt."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.geometry import Geometry
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset, Split
from wvprompt.prompting.mappings.linear import PENALTY, logistic
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.training.feed import Feed

# Sample sizes. A task with many classes gets more training images, up to `MOST_IMAGES`.
TRAINING_IMAGES, FOR_EACH_CLASS, MOST_IMAGES = 800, 10, 10_000
VALIDATION_IMAGES, TEST_IMAGES = 300, 1000
PENALTIES = (PENALTY / 16, PENALTY / 4, PENALTY)
_RIDGE = 300  # The ridge penalty, for features that are scaled to a standard deviation of 1.


class LinearProbe:
    """The frozen backbone's features for a sample of the task, at one canvas.

    One pass gives a transformer's features after every block, so any `blocks` can then be tried at
    no cost. As in `Geometry`, `blocks=0` means all blocks.
    """

    def __init__(
        self, like: Prompt, dataset: Dataset, canvas: int, progress: Progress = silent
    ) -> None:
        of_the_form = {"form", "canvas", "frame", "layers", "width", "tokens", "rank", "inputs"}
        shape = like.geometry.model_dump(exclude={*of_the_form, "blocks"})
        geometry = Geometry(**shape, canvas=canvas, frame=1)
        self._blank = blank_prompt(like.classes, like.header.backbone, geometry, "head")
        self.canvas, self._dataset, self._progress = canvas, dataset, progress
        count = min(max(TRAINING_IMAGES, FOR_EACH_CLASS * len(like.classes)), MOST_IMAGES)
        self._train = self._features(dataset.train.take(slice(count)))
        self._val = self._features(dataset.val.take(slice(VALIDATION_IMAGES)))
        self._heads: dict[int, dict[str, Tensor]] = {}

    def error(self, blocks: int = 0) -> float:
        """The leave-one-out error of ridge regression on the sample.

        It has a closed form, so it needs no refitting. Every image counts, which makes it far less
        noisy than the error on the validation images alone.
        """
        features, labels = (torch.cat(both) for both in zip(self._train, self._val, strict=True))
        features = features[:, blocks - 1].double()
        features = (features - features.mean(0)) / (features.std(0) + 1e-9)
        targets = F.one_hot(labels).double()
        usual = targets.mean(0)
        gram = features.T @ features + _RIDGE * torch.eye(features.shape[1], device=labels.device)
        solved = torch.linalg.solve(gram, features.T).T
        own = (features * solved).sum(1, keepdim=True)
        fitted = features @ (solved.T @ (targets - usual))
        held_out = (fitted - own * (targets - usual)) / (1 - own) + usual
        return float((held_out.argmax(1) != labels).double().mean())

    def head(self, blocks: int = 0) -> dict[str, Tensor]:
        """Fit a head on the training images, with the penalty of lowest validation loss."""
        if blocks not in self._heads:
            (taught, labels), (tested, answers) = self._train, self._val
            taught, tested = taught[:, blocks - 1], tested[:, blocks - 1]
            weights, classes = torch.ones_like(taught[:, 0]), len(self._blank.classes)
            self._heads[blocks] = min(
                (logistic(taught, labels, weights, classes, each) for each in PENALTIES),
                key=lambda head: F.cross_entropy(self._blank.scores(tested, head), answers).item(),
            )
        return self._heads[blocks]

    def right_in_validation(self) -> NDArray[np.bool_]:
        """Which of the first validation images the probe gets right, with all the blocks."""
        return self._right(*self._val)

    def dacc(self) -> float:
        """The probe's accuracy on the first test images, with all the blocks."""
        test = self._features(self._dataset.test.take(slice(TEST_IMAGES)))
        return float(self._right(*test).mean())

    def _right(self, features: Tensor, labels: Tensor) -> NDArray[np.bool_]:
        answers = self._blank.scores(features[:, -1], self.head()).argmax(1)
        return (answers == labels).numpy(force=True)

    @torch.no_grad()
    def _features(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return [images, blocks, width] and the labels. A non-transformer counts as one block."""
        prompt, found = self._blank, []
        feed = Feed(split.relabel(prompt.classes), prompt, self._progress)

        def read(rows: slice) -> Tensor:
            images = feed.images(np.arange(len(feed))[rows])
            if prompt.backbone.transformer:
                return prompt.backbone.pooled_by_block(prompt.inputs(images))
            return prompt.logits(images)[:, None]

        for rows, features in prompt.over_batches(len(feed), read):
            found.append(features)
            self._progress(Update("fitting the linear probe", rows.stop, len(feed)))
        return torch.cat(found), feed.to_device(feed.labels)
