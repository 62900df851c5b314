"""Writes a running job's progress to its row, and stops the job if the row says it has ended."""

import math
import time

from wvprompt.progress import Update
from wvprompt.server.store.database import Database
from wvprompt_developer.tables import JobRow
from wvprompt_developer.turns import Turn

WRITE_SECONDS = 0.5
MAX_POINTS = 500
_METRICS = ("loss", "dacc", "wsr")


class JobEndedError(Exception):
    """The job was cancelled, or another worker finished it or its turn."""


class Reporter:
    def __init__(self, db: Database, turn: Turn) -> None:
        self._db, self._turn = db, turn
        self._due = 0.0
        self._stage = ""
        self._first: tuple[float, float] | None = None
        self._unwritten: list[dict[str, float]] = []

    def __call__(self, update: Update) -> None:
        metrics = {k: v for k, v in update.metrics.items() if k in _METRICS and math.isfinite(v)}
        if metrics and update.overall is not None:
            self._unwritten.append({"fraction": update.overall, **metrics})
        is_mid_stage = update.stage == self._stage and update.done < update.total
        if is_mid_stage and time.monotonic() < self._due:
            return
        with self._db.write() as session:
            row = session.get_one(JobRow, self._turn.job_id, with_for_update=True)
            if row.status != "running" or row.turn != self._turn.number:
                raise JobEndedError
            step = {"stage": update.stage, "done": update.done, "total": update.total}
            progress = row.progress | step
            for point in self._unwritten:
                progress |= point
            if update.overall is not None:
                progress |= {"fraction": update.overall, "seconds_left": self._left(update.overall)}
            row.progress = progress
            if self._unwritten:
                row.history = extend(row.history, self._unwritten)
        self._due, self._stage, self._unwritten = time.monotonic() + WRITE_SECONDS, update.stage, []

    def _left(self, fraction: float) -> float | None:
        """The seconds left at this worker's pace. Another worker may have begun the job."""
        self._first = self._first or (time.monotonic(), fraction)
        started, initial = self._first
        if fraction - initial < 0.001:
            return None
        return round((time.monotonic() - started) * max(0, 1 - fraction) / (fraction - initial))


def extend(history: list[dict[str, float]], new: list[dict[str, float]]) -> list[dict[str, float]]:
    """Append points to a history, dropping any from work that a crash undid. Thin it if long."""
    points = [point for point in history if point["fraction"] <= new[0]["fraction"]] + new
    if len(points) <= MAX_POINTS:
        return points
    # One point for each stretch of the job, holding the last value of each metric in it.
    stretches: dict[int, dict[str, float]] = {}
    for point in points:
        stretches.setdefault(int(point["fraction"] * MAX_POINTS / 2), {}).update(point)
    return list(stretches.values())
