"""What one process of a service holds. Its plain functions take this as their first argument."""

import secrets
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cryptography.exceptions import InvalidTag
from filelock import FileLock

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.files import save, sweep
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.database import Database
from wvprompt.server.store.storage import open_storage
from wvprompt.server.store.tables import Secret
from wvprompt.server.store.vault import Vault, secret_key

S = TypeVar("S", bound=ServiceSettings, covariant=True)

_KEY_CHECK = "key-check"


class Context(Generic[S]):
    def __init__(self, settings: S, *, create: bool = True) -> None:
        """Creates or upgrades the service's state. Without `create`, opens only what is there."""
        self.settings = settings
        self.db = Database(settings)
        self.storage = open_storage(settings)
        # Set this after committing a job's row, and the job starts without waiting for a poll.
        self.job_added = threading.Event()
        if create:
            settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(settings.folder / "start.lock"):
                self._create()
        elif revisions := self.db.revisions():
            self.db.require_known(revisions)
        else:
            place = settings.home if self.db.embedded else "the database of WVPROMPT_DATABASE_URL"
            raise NotFoundError(
                f"There is no {settings.service} in {place}. Run this with the service's own "
                f"--home and settings. A new one needs `wvprompt serve {settings.service}` first."
            )
        self.vault = Vault(secret_key(settings))
        self._check_secret_key()
        sweep(settings.scratch_folder)

    def secret(self, name: str, make: Callable[[], bytes]) -> bytes:
        """A secret of the service itself: made once, encrypted, and the same in every process."""
        with self.db.write("secrets") as session:
            row = session.get(Secret, name) or Secret(name=name, sealed=self.vault.seal(make()))
            session.add(row)
        return self.vault.open(row.sealed)

    def _create(self) -> None:
        key_file = self.settings.key_file
        if self.db.embedded and key_file.exists() and not self.db.revisions():
            raise ConflictError(
                f"{key_file.parent} has a secret key, but no database. Set WVPROMPT_DATABASE_URL "
                "as it was, or restore a backup. To start afresh, move that folder away."
            )
        self.db.migrate()
        with self.db.read() as session:
            has_key = session.get(Secret, _KEY_CHECK) or self.settings.secret_key
        if not (has_key or key_file.exists()):
            save(key_file, secrets.token_urlsafe(32).encode())

    def _check_secret_key(self) -> None:
        try:
            self.secret(_KEY_CHECK, bytes)
        except InvalidTag:
            raise ConflictError(
                "This database was encrypted under another secret key. Set WVPROMPT_SECRET_KEY "
                f"to the first machine's, which is in its {self.settings.service}/secret.key."
            ) from None
