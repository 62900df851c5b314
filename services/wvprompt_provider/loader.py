"""Tracks each task's active prompt, and keeps the recently used prompts in memory."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.whole import WholeModel
from wvprompt.errors import InvalidInputError, NotFoundError, UnavailableError
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.prompt import Prompt
from wvprompt.server.background import repeating
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt_provider.runtimes import Runtimes, supports
from wvprompt_provider.settings import Settings, storage_key
from wvprompt_provider.tables import PromptRow, ShareRow, TaskRow

POLL_SECONDS = 0.5
# One query, so that a task's version and its sharing are read at the same instant.
_ACTIVE_VERSIONS = (
    select(TaskRow.name, PromptRow.id, PromptRow.version)
    .add_columns(TaskRow.account_id, TaskRow.private, ShareRow.account_id)
    .join(TaskRow.active)
    .outerjoin(ShareRow, ShareRow.task_name == TaskRow.name)
)


def no_such_task(name: str) -> NotFoundError:
    return NotFoundError(f"There is no task named {name!r}.")


class Version(NamedTuple):
    prompt_id: str
    number: int
    owner_id: str
    # The accounts that may use it, or None if all may.
    accounts: set[str] | None


class Loader:
    """Caches prompts by id. Prompts never change, so only the map from tasks to ids goes stale."""

    def __init__(self, context: Context[Settings]) -> None:
        if not supports(context.settings.runtime):
            raise InvalidInputError(
                "WVPROMPT_RUNTIME=int8 needs an x86 processor with AVX2, and no GPU."
            )
        self._context = context
        self.runtimes = Runtimes(context.settings.runtime)
        self.allowed = sorted({resolve(name) for name in context.settings.backbones})
        self._backbone_locks = {name: threading.Lock() for name in self.allowed}
        self._active: dict[str, Version] = {}
        # Held across each read of the database, so that an older read never replaces a newer.
        self._refreshing = threading.Lock()
        # These three need no lock, because only the event loop uses them.
        self._loaded: OrderedDict[str, Prompt] = OrderedDict()
        self._loading: dict[str, asyncio.Task[Prompt]] = {}
        self._loaded_bytes = 0

    async def prompt_for(
        self, caller: Caller, task: str, number: int | None = None
    ) -> tuple[Prompt, Version]:
        """The task's active prompt and version. If `number` is given, that version must be active.

        A task that the caller may not see runs the same code as a missing one, so they look alike.
        """
        if not caller.may_use(task):
            raise no_such_task(task)
        active = _if_visible(caller, self._active.get(task))
        if active is None or number not in (None, active.number):
            active = await self._look_again(caller, task)
        while active is not None:
            if number not in (None, active.number):
                raise NotFoundError(f"Only version {active.number} of {task!r} answers now.")
            try:
                return await self._prompt(active.prompt_id), active
            except NotFoundError as error:
                # Another replica has just replaced this version, and deleted it.
                stale, active = active, await self._look_again(caller, task)
                if active == stale:
                    raise UnavailableError(f"The file of {task!r} is not in storage.") from error
        raise no_such_task(task)

    def refresh(self, task: str) -> Version | None:
        """Reread one task from the database now, and return its active version."""
        with self._refreshing:
            if version := self._read_active(TaskRow.name == task).get(task):
                self._active[task] = version
            else:
                self._active.pop(task, None)
            return version

    def file(self, prompt_id: str) -> PromptFile:
        return PromptFile.from_bytes(self._context.get_decrypted(storage_key(prompt_id)))

    def backbone_of(self, file: PromptFile) -> Backbone:
        """The file's backbone. A whole model has its own weights, so `allowed` does not apply."""
        header = file.header
        if architecture := header.geometry.architecture:
            return WholeModel(header.backbone, architecture)
        return self.backbone(header.backbone)

    def backbone(self, name: str) -> Backbone:
        if (lock := self._backbone_locks.get(resolve(name))) is None:
            raise InvalidInputError(
                f"This provider does not serve the backbone {name}, only {', '.join(self.allowed)}."
                " Its operator can add one to WVPROMPT_BACKBONES."
            )
        with lock:
            return Backbone.load(name)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Load the backbones in use, then poll for what other replicas publish and delete."""
        with self._context.db.read() as session:
            in_use = set(session.scalars(select(PromptRow.backbone).distinct()))
        for name in in_use.intersection(self.allowed):
            self.backbone(name)
        with repeating("read the tasks", self._refresh_all, POLL_SECONDS):
            yield

    def _refresh_all(self) -> None:
        with self._refreshing:
            self._active = self._read_active()

    def _read_active(self, *conditions: ColumnElement[bool]) -> dict[str, Version]:
        with self._context.db.read() as session:
            rows = session.execute(_ACTIVE_VERSIONS.where(*conditions)).all()
        found: dict[str, Version] = {}
        for task, prompt_id, number, owner_id, private, guest_id in rows:
            version = Version(prompt_id, number, owner_id, {owner_id} if private else None)
            accounts = found.setdefault(task, version).accounts
            if accounts and guest_id:
                accounts.add(guest_id)
        return found

    async def _look_again(self, caller: Caller, task: str) -> Version | None:
        return _if_visible(caller, await asyncio.to_thread(self.refresh, task))

    async def _prompt(self, prompt_id: str) -> Prompt:
        if prompt_id in self._loaded:
            self._loaded.move_to_end(prompt_id)
            return self._loaded[prompt_id]
        if prompt_id not in self._loading:
            self._loading[prompt_id] = asyncio.create_task(self._load(prompt_id))
        return await asyncio.shield(self._loading[prompt_id])

    async def _load(self, prompt_id: str) -> Prompt:
        try:
            prompt = await asyncio.to_thread(self._read, prompt_id)
        finally:
            del self._loading[prompt_id]
        # Evict replaced versions now, so that memory stays flat however often tasks change.
        answering = {version.prompt_id for version in list(self._active.values())}
        for replaced in self._loaded.keys() - answering:
            self._loaded_bytes -= _size(self._loaded.pop(replaced))
        self._loaded_bytes += _size(prompt)
        while self._loaded and self._loaded_bytes > self._context.settings.prompt_cache_mb << 20:
            self._loaded_bytes -= _size(self._loaded.popitem(last=False)[1])
        self._loaded[prompt_id] = prompt
        return prompt

    def _read(self, prompt_id: str) -> Prompt:
        file = self.file(prompt_id)
        prompt = Prompt(file, self.backbone_of(file))
        self.runtimes.prepare(prompt)  # Now, so that no forward pass has to wait for it.
        return prompt


def _if_visible(caller: Caller, version: Version | None) -> Version | None:
    hidden = version and version.accounts and caller.account_id not in version.accounts
    return None if hidden else version


def _size(prompt: Prompt) -> int:
    return sum(tensor.nbytes for tensor in prompt.parameters())
