"""Compares a fast runtime with plain torch, and keeps each prompt's margin of safety."""

import hashlib
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor

from wvprompt.prompting.prompt import Prompt
from wvprompt_provider.runtimes.base import BatchKind, Runtime
from wvprompt_provider.runtimes.margins import Margin, OwnMargin, SharedMargin
from wvprompt_provider.runtimes.samples import samples

# How far an image's outputs may differ from plain torch's, and from one batch to another. Both are
# RMS differences, as shares of the outputs' standard deviation.
MAX_ERROR, MAX_DRIFT = 0.3, 0.05
BATCH_SIZES = (1, 2, 3, 4, 7, 15)
# How many images each deep prompt's error is measured on. The error varies little between images.
OWN_SAMPLES = 2


class CheckFailedError(Exception):
    pass


class CheckedRuntime:
    """A runtime whose errors were found to be small, on images that it was not calibrated with."""

    @torch.inference_mode()
    def __init__(self, runtime: Runtime, exact: Runtime, kind: BatchKind) -> None:
        """Check `runtime` on single images, and on batches with a different prompt per image."""
        batch, most = samples(kind, seed=1), kind.batch_size
        wanted = torch.cat([exact(part, True) for part in batch.split(most)])
        singly = torch.cat([runtime(one, True) for one in batch.split(1)])
        _require_close(singly, wanted, MAX_ERROR, "its outputs are not the library's")
        for size in sorted({most, *(size for size in BATCH_SIZES if size < most)}):
            rows = [row % len(batch) for row in range(size, 2 * size)]
            together = runtime(batch[rows], False)
            _require_close(together, singly[rows], MAX_DRIFT, f"a batch of {size} changes them")

        self.runtime, self._exact, self._few = runtime, exact, batch[list(range(OWN_SAMPLES))]
        errors = torch.cat([singly - wanted, wanted - singly])
        self._shared = SharedMargin(errors, float(wanted.std(1).mean()))
        self._own: WeakKeyDictionary[Prompt, OwnMargin] = WeakKeyDictionary()
        # Keyed by a digest of the prompt's tensors, as one file may be published under many names.
        self._errors: WeakValueDictionary[bytes, Tensor] = WeakValueDictionary()

    def margin(self, prompt: Prompt) -> Margin:
        """The prompt's margin. The first call for a deep prompt measures it on a few images."""
        if not prompt.form.deep:
            return self._shared
        if prompt not in self._own:
            self._own[prompt] = OwnMargin(self._errors_with(prompt.deep()))
        return self._own[prompt]

    @torch.inference_mode()
    def _errors_with(self, deep: dict[str, Tensor]) -> Tensor:
        digest = hashlib.sha256()
        for tensor in deep.values():
            digest.update(tensor.numpy(force=True).tobytes())
        if (errors := self._errors.get(digest.digest())) is None:
            batch = self._few.with_prompt(deep)
            errors = self.runtime(batch, False) - self._exact(batch, False)
            self._errors[digest.digest()] = errors
        return errors


def _require_close(found: Tensor, wanted: Tensor, limit: float, fault: str) -> None:
    worst = float(((found - wanted).square().mean(1).sqrt() / wanted.std(1)).max())
    if not worst <= limit:
        raise CheckFailedError(f"{fault}, by up to {worst:.0%}")
