"""A loop on a background thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from wvprompt.errors import WvpromptError

log = logging.getLogger(__name__)


@contextmanager
def repeating(
    purpose: str, work: Callable[[], None], seconds: float, wake: threading.Event | None = None
) -> Iterator[None]:
    """Call `work` on a thread during the block, every `seconds` and whenever `wake` is set.

    A failure does not end the loop. It is logged as "Cannot <purpose>".
    """
    stopping, woken = threading.Event(), wake or threading.Event()

    def loop() -> None:
        while not stopping.is_set():
            try:
                work()
            except (WvpromptError, SQLAlchemyError) as error:
                log.warning("Cannot %s for now: %s", purpose, error)
            except Exception:
                log.exception("Cannot %s, because of a fault in the service.", purpose)
            woken.wait(seconds)
            woken.clear()

    thread = threading.Thread(target=loop, name=purpose, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        woken.set()
        thread.join(5)
