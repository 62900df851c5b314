"""Gives each worker an id, and notices one that has died. DBOS leaves both to its user."""

import itertools
import secrets
import socket
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import delete, select

from wvprompt.files import overwrite
from wvprompt.server.store.database import Database
from wvprompt.server.store.tables import Worker

BEAT_SECONDS = 1.0


@contextmanager
def identity(folder: Path) -> Iterator[Path]:
    """Yield the file that holds this worker's id: the first one that no live process has locked.

    So a restarted process finds its old id, and resumes its jobs without waiting for a takeover.
    """
    folder.mkdir(exist_ok=True)
    for number in itertools.count():
        lock = FileLock(folder / f"{number}.lock", blocking=False, thread_local=False)
        try:
            held = lock.acquire()
        except Timeout:
            continue
        with held:
            id_file = folder / f"{number}.id"
            if not id_file.exists():
                overwrite(id_file, uuid.uuid4().hex.encode())
            yield id_file
            return


class Heartbeat:
    """Treats another worker as dead once it has been silent for enough of this worker's beats.

    Counting beats, and not seconds, means that a database outage makes no worker look dead.
    """

    def __init__(self, db: Database, id_file: Path, takeover_seconds: int) -> None:
        self._db = db
        self.id = id_file.read_text()
        # A worker has no port, so a container's health check reads this file's mtime.
        self._alive = id_file.with_name(f"{socket.gethostname()}.alive")
        self._most_missed = takeover_seconds / BEAT_SECONDS
        self._missed: dict[tuple[str, str], int] = {}

    def beat(self, busy: Iterable[str] = ()) -> list[str]:
        """Record a heartbeat, and return the workers that have been silent for too long.

        Call it every `BEAT_SECONDS`. `busy` names the workers that hold a job, which are watched
        even if they have never recorded a heartbeat.
        """
        with self._db.write() as session:
            session.merge(Worker(id=self.id, beat=secrets.token_hex(8)))
            beats = dict(session.execute(select(Worker.id, Worker.beat)).all())
        peers = (dict.fromkeys(busy, "") | beats).items()
        self._alive.touch()
        self._missed = {peer: self._missed.get(peer, -1) + 1 for peer in peers}
        return [peer for (peer, _), missed in self._missed.items() if missed >= self._most_missed]

    def forget(self, dead: list[str]) -> None:
        with self._db.write() as session:
            session.execute(delete(Worker).where(Worker.id.in_(dead)))
