"""What one process of a service holds. Its plain functions take this as their first argument."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cryptography.exceptions import InvalidTag
from filelock import FileLock

from wvprompt.errors import ConflictError
from wvprompt.files import sweep
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.database import Database
from wvprompt.server.store.storage import open_storage
from wvprompt.server.store.tables import Secret
from wvprompt.server.store.vault import KEY_FILE, Vault, secret_key

S = TypeVar("S", bound=ServiceSettings, covariant=True)


class Context(Generic[S]):
    """Opening one creates or upgrades the service's database."""

    def __init__(self, settings: S) -> None:
        settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sweep(settings.scratch_folder)
        self.settings = settings
        self.db = Database(settings)
        self.storage = open_storage(settings)
        # Set this after committing a job's row, and the job starts without waiting for a poll.
        self.job_added = threading.Event()
        with FileLock(settings.folder / "start.lock"):
            self.db.migrate()
            self.vault = Vault(secret_key(settings))
        self._check_secret_key()

    def secret(self, name: str, make: Callable[[], bytes]) -> bytes:
        """A secret of the service itself: made once, encrypted, and the same in every process."""
        with self.db.write("secrets") as session:
            row = session.get(Secret, name) or Secret(name=name, sealed=self.vault.seal(make()))
            session.add(row)
        return self.vault.open(row.sealed)

    def _check_secret_key(self) -> None:
        try:
            self.secret("key-check", bytes)
        except InvalidTag:
            raise ConflictError(
                "This database was encrypted under another secret key. Set WVPROMPT_SECRET_KEY "
                f"to the first machine's, which is in its {self.settings.service}/{KEY_FILE}."
            ) from None
