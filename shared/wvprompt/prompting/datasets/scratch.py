"""A nameless temporary file, which the system frees even if the process is killed."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial


class Scratch:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="wvprompt-")  # noqa: SIM115
        self._lock = threading.Lock()
        self._end = 0
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        """Returns the offset at which the data can be read back."""
        with self._lock:
            offset = self._file.seek(self._end)
            self._end += self._file.write(data)
            return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def keep(self, data: bytes) -> Callable[[], bytes]:
        """Returns a function that reads the data back."""
        return partial(self.read, self.append(data), len(data))
