"""Runs `osyra` in this process, which saves its start-up time."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from osyra_langgraph.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def fields(self):
        """The `name: value` lines."""
        pairs = (line.partition(": ") for line in self.out.splitlines())
        return {name.strip(): value.strip() for name, _, value in pairs}


def invoke(*arguments, env=None):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", ["osyra", *map(str, arguments)]),
        patch("sys.stdin", io.StringIO()),
        patch.dict(os.environ, env or {}),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Run(stopped.value.code, out.getvalue(), err.getvalue())


def ome_commands(server, role="migration"):
    return lambda *arguments: invoke("ome", *arguments, env=server.env(role))
