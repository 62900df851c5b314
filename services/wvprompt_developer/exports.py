"""Exports copies, one at a time, in another process.

An export holds the GIL for seconds and takes as much memory as a job. In a process of its own, it
stalls no route, leaves a running job's torch state alone, and gives its memory back.
"""

import multiprocessing
import os
import threading
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from wvprompt.errors import UnavailableError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting import Format, export_bytes

# An idle process is kept for this long, because its next export is far quicker than its first.
IDLE_SECONDS = 120


class Exporter:
    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._pool: ProcessPoolExecutor | None = None
        self._idle = threading.Timer(IDLE_SECONDS, self._close)

    def export(self, copy: PromptFile, kind: Format) -> bytes:
        with self._turn:
            self._idle.cancel()
            if self._pool is None:
                self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
            try:
                return self._pool.submit(export_bytes, copy, kind).result()
            except BrokenProcessPool:
                self._close()
                raise UnavailableError("The export was killed. It may need more memory.") from None
            finally:
                self._idle = threading.Timer(IDLE_SECONDS, self._close)
                self._idle.daemon = True
                self._idle.start()

    def _close(self) -> None:
        with self._turn:
            if self._pool:
                self._pool.shutdown()
            self._pool = None


def _prepare() -> None:
    """Limit this process to one core and no GPU, to spare the jobs, and end it with the service."""
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    service = multiprocessing.parent_process()
    assert service

    def stop_with_service() -> None:
        service.join()
        os._exit(1)

    threading.Thread(target=stop_with_service, daemon=True).start()


EXPORTER = Exporter()
