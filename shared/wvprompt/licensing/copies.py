"""The one place where a copy is made from a bundle on disk.

A copy with trained marks takes minutes, and training it again may give other bytes. So it is made
once, and kept beside the receipts with its measurements. Other copies are quick, and are not kept.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.files import overwrite
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import CopyCheck
from wvprompt.progress import Progress, Update, silent


class CopyFolder:
    """The copies of `bundle`, whose file is `bundle_file`. Each is known by its licence's signs."""

    def __init__(self, bundle: Bundle, bundle_file: Path) -> None:
        self._bundle = bundle
        self.path = bundle_file.with_suffix(".licences") / "copies"

    def kept(self, signs: Sequence[int]) -> PromptFile | None:
        """The copy, or None if it has yet to be trained. This writes nothing."""
        if self._bundle.marking is None:
            return self._bundle.copy(signs)
        if not (file := self._file(signs, "safetensors")).exists():
            return None
        try:
            return PromptFile.from_bytes(file.read_bytes())
        except InvalidInputError as error:
            raise InvalidInputError(
                f"The kept copy {file} is damaged. Restore it, or remove it to have a new one "
                f"made. {error}"
            ) from None

    def check(self, signs: Sequence[int]) -> CopyCheck | None:
        """The measurements of a trained copy, or None until it is made."""
        if self._bundle.marking is None or not (file := self._file(signs, "check")).exists():
            return None
        return CopyCheck.model_validate_json(file.read_bytes())

    def get(self, signs: Sequence[int], progress: Progress = silent) -> PromptFile:
        """Return the kept copy, or else train it, resuming from any checkpoint."""
        if copy := self.kept(signs):
            return copy
        self.require_trainer()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._file(signs, "lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(Update("another process makes it", 0, 1))
            lock.acquire()
        try:
            return self.kept(signs) or self._train(signs, progress)
        finally:
            lock.release()

    def require_trainer(self) -> None:
        """Raise if a copy needs torch and it is missing. Call it before a licence is drawn."""
        if self._bundle.marking and find_spec("torch") is None:
            raise WvpromptError(
                "Each copy of this prompt is trained, which needs the full install, and you have "
                "the light one. Run `pip install .` in the clone, or use the developer service."
            )

    def _train(self, signs: Sequence[int], progress: Progress) -> PromptFile:
        from wvprompt.pipeline.copying import CopyJob  # It needs torch.

        checkpoint = self._file(signs, "checkpoint")
        saved = checkpoint.read_bytes() if checkpoint.exists() else None
        progress(Update("resuming the copy" if saved else "starting the copy", 0, 1))
        job = CopyJob(self._bundle, signs, saved)
        job.advance(progress)
        while not job.done:
            overwrite(checkpoint, job.checkpoint())
            job.advance(progress)
        copy = job.finish()
        # The copy is written last, so that a copy on disk always has its check.
        overwrite(self._file(signs, "check"), copy.check.model_dump_json().encode())
        overwrite(self._file(signs, "safetensors"), copy.file.to_bytes())
        checkpoint.unlink(missing_ok=True)
        return copy.file

    def _file(self, signs: Sequence[int], suffix: str) -> Path:
        name = hashlib.sha256(f"{self._digest} {list(map(int, signs))}".encode()).hexdigest()
        return self.path / f"{name[:24]}.{suffix}"

    @cached_property
    def _digest(self) -> str:
        """The claim's digest, which keeps these files apart from an earlier bundle's here."""
        assert self._bundle.claim
        return self._bundle.claim.digest()
