"""Counts each key's use of each task in memory, and stores the counts every few seconds."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy.dialects import postgresql, sqlite

from wvprompt.server.background import repeating
from wvprompt.server.store.database import Database
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.tables import new_id, now
from wvprompt_provider.tables import UsageRow

FLUSH_SECONDS = 2

log = logging.getLogger(__name__)


class _Use(NamedTuple):
    day: str
    task: str
    owner_id: str
    key_id: str
    account_id: str


class Meter:
    """Counts usage in rows that belong to this process, and writes totals, never increments.

    So replicas never compete for a row, and a write that is retried counts nothing twice.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._rows: dict[_Use, dict[str, Any]] = {}
        self._unsaved: set[_Use] = set()
        self._counting = threading.Lock()
        # Held across each write, so that an older total never replaces a newer.
        self._flushing = threading.Lock()

    def count(self, caller: Caller, task: str, owner_id: str, images: int) -> None:
        use = _Use(_today(), task, owner_id, caller.key_id, caller.account_id)
        with self._counting:
            if use not in self._rows:
                self._rows[use] = {**use._asdict(), "id": new_id(), "requests": 0, "images": 0}
            row = self._rows[use]
            row["requests"] += 1
            row["images"] += images
            self._unsaved.add(use)

    def flush(self) -> None:
        """Store the counts that have changed. If that fails, they are kept for the next try."""
        with self._flushing:
            with self._counting:
                uses, self._unsaved = self._unsaved, set()
                rows = [self._rows[use].copy() for use in uses]
            if not rows:
                return
            try:
                self._store(rows)
            except Exception as error:  # noqa: BLE001 - the counts must be kept, whatever failed
                log.warning("Cannot store the usage for now: %s", error)
                with self._counting:
                    self._unsaved |= uses
            else:
                self._forget_past_days()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with repeating("store the usage", self.flush, FLUSH_SECONDS):
                yield
        finally:
            self.flush()

    def _store(self, rows: list[dict[str, Any]]) -> None:
        insert = sqlite.insert(UsageRow) if self._db.embedded else postgresql.insert(UsageRow)
        totals = {name: insert.excluded[name] for name in ("requests", "images")}
        with self._db.write() as session:
            session.execute(insert.on_conflict_do_update(index_elements=["id"], set_=totals), rows)

    def _forget_past_days(self) -> None:
        today = _today()
        with self._counting:
            for use in [use for use in self._rows if use.day != today and use not in self._unsaved]:
                del self._rows[use]


def _today() -> str:
    return now().date().isoformat()
