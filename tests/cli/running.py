"""Runs the command in this process, and forks its services. That spares each importing torch."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tests.forking import Fork
from wvprompt_cli.main import main

# The least that gives a real `copy`, with room for the code's randomness.
TINY = {"canvas": 32, "mapping": "linear", "images": 128, "licence_cap": 16}
TINY |= {"code_bits": 96, "code_steps": 12, "code_strength": 2}
BAREST = {"backbone": "rn18", "canvas": 32, "images": 64}
BAREST |= {"code_bits": 4, "code_steps": 2, "code_strength": 1}
# Triggered images take many of an audit's queries, and never give `copy`.
QUICKLY = ["--samples", 12, "--rate", 1000]


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def fails_with(self, text):
        return self.code == 1 and not self.out and text in self.err


class _ForkedService(Fork):
    """As much of `Popen` as `wvprompt_cli.stack` uses."""

    def __init__(self, command, *, env, stdout, **_):
        super().__init__("serve", command[-1], env, Path(stdout.name))
        self.start()
        self.stdin = SimpleNamespace(close=self.terminate)

    def wait(self, seconds=None):
        self.join(seconds)

    @property
    def returncode(self):
        return self.exitcode


def forking():
    """In this block `stack.running` forks. The tests of `up` start new interpreters."""
    return patch("wvprompt_cli.stack.Popen", _ForkedService)


def settings(recipe):
    return [f"--set={name}={value}" for name, value in recipe.items()]


def wvprompt(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", ["wvprompt", *map(str, arguments)]),
        forking(),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Done(ended.value.code, out.getvalue(), err.getvalue())
