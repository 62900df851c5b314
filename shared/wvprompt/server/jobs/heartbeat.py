"""Noticing a worker that never returns, which DBOS leaves to its user."""

import secrets
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import delete, select

from wvprompt.server.store.database import Database
from wvprompt.server.store.tables import Worker

BEAT_SECONDS = 1.0


class Heartbeat:
    """Counts silence in this worker's own beats, so a database outage makes no peer look dead."""

    def __init__(self, db: Database, id_file: Path, takeover_seconds: int) -> None:
        self._db = db
        self._id = id_file.read_text()
        # A worker has no port, so a container's health check reads this file's time.
        self._alive = id_file.with_name(f"{socket.gethostname()}.alive")
        self._patience = takeover_seconds / BEAT_SECONDS
        self._due = 0.0
        self._missed: dict[tuple[str, str], int] = {}

    def beat(self, busy: Iterable[str] = ()) -> list[str]:
        """Say that this worker lives, and return the peers that have been silent for too long.

        `busy` names those that hold a job. They are watched even if they never beat at all.
        """
        if time.monotonic() < self._due:
            return []
        with self._db.write() as session:
            session.merge(Worker(id=self._id, beat=secrets.token_hex(8)))
            beats = dict(session.execute(select(Worker.id, Worker.beat)).all())
        peers = (dict.fromkeys(busy, "") | beats).items()
        self._due = time.monotonic() + BEAT_SECONDS
        self._alive.touch()
        self._missed = {peer: self._missed.get(peer, -1) + 1 for peer in peers}
        return [peer for (peer, _), missed in self._missed.items() if missed >= self._patience]

    def forget(self, dead: list[str]) -> None:
        with self._db.write() as session:
            session.execute(delete(Worker).where(Worker.id.in_(dead)))
