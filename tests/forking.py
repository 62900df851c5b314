"""Starts a service as a fork of one process that has already done its imports.

That takes a fraction of a second, where importing torch takes several. The child is a real
process all the same, which a test can signal or kill.
"""

import multiprocessing
import os

from wvprompt_cli import services

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [__name__, "wvprompt.pipeline.stages", *(f"wvprompt_{name}.app" for name in services.Service)]
)


class Fork(_forks.Process):
    """As much of `Popen` as the tests use. It is no daemon, since a daemon may have no children."""

    def __init__(self, verb, service, environment, log, prepare=None):
        super().__init__(target=_become, args=(verb, service, environment, log, prepare))

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()
        return self.exitcode


def _become(verb, service, environment, log, prepare):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if prepare:
        prepare()
    {"serve": services.serve, "worker": services.work}[verb](service)
