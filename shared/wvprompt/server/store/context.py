"""A process's settings, database, storage and vault, which most functions take as `context`."""

import json
import secrets
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cryptography.exceptions import InvalidTag
from filelock import FileLock

from wvprompt.errors import ConflictError, NotFoundError, WrongKeyError
from wvprompt.files import save, sweep
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.database import Database
from wvprompt.server.store.storage import open_storage
from wvprompt.server.store.tables import Secret
from wvprompt.server.store.vault import Vault, secret_key

S = TypeVar("S", bound=ServiceSettings, covariant=True)

_KEY_CHECK = "key-check"
_RETIRED_KEYS = "retired-keys"


class Context(Generic[S]):
    def __init__(self, settings: S, *, create: bool = True) -> None:
        """Open the service's state. With `create`, first create or upgrade it as needed."""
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
        with self.db.read() as session:
            if retired := session.get(Secret, _RETIRED_KEYS):
                old_keys = json.loads(self.vault.decrypt(retired.encrypted))
                self.vault = Vault(self.vault.keys[0], old_keys)
        sweep(settings.scratch_folder)

    def put_encrypted(self, key: str, content: bytes) -> None:
        self.storage.put(key, self.vault.encrypt(content))

    def get_decrypted(self, key: str) -> bytes:
        return self.vault.decrypt(self.storage.get(key))

    def secret(self, name: str, make: Callable[[], bytes]) -> bytes:
        """The service's secret of this name. `make` makes it once, and it is stored encrypted."""
        with self.db.write("secrets") as session:
            row = session.get(Secret, name) or Secret(
                name=name, encrypted=self.vault.encrypt(make())
            )
            session.add(row)
        return self.vault.decrypt(row.encrypted)

    def change_key(self, key: str) -> None:
        """Switch to the secret key `key`. From then on, the service starts with no other.

        Earlier keys are kept, encrypted under it, in case a forgotten process still uses one.
        """
        retired = [old for old in self.vault.keys if old != key]
        vault = Vault(key, retired)
        with self.db.write("secrets") as session:
            check = session.get_one(Secret, _KEY_CHECK)
            # This raises if another rotation has come first, whose key would otherwise be lost.
            check.encrypted = vault.encrypt(self.vault.decrypt(check.encrypted))
            listed = vault.encrypt(json.dumps(retired).encode())
            session.merge(Secret(name=_RETIRED_KEYS, encrypted=listed))
        self.vault = vault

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
            service = self.settings.service
            advice = (
                f"A rotation was interrupted. Run `wvprompt rotate-key {service}` again."
                if self.settings.next_key_file.exists()
                else "Set WVPROMPT_SECRET_KEY to the newest one, which the first machine has in "
                f"that variable or in its {service}/secret.key."
            )
            raise WrongKeyError(
                f"This database was encrypted under another secret key. {advice}"
            ) from None
