"""From an `--osyra-saver` spec to a factory of savers."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import pytest
from anyio.from_thread import BlockingPortal

from osyra_conformance.builtin_savers import BuiltInSavers
from osyra_conformance.driver import Saver
from osyra_langgraph import specs
from osyra_langgraph.redaction import redact


@dataclass(frozen=True)
class Factory:
    function: Callable[..., Any]
    # Where another process finds the function.
    spec: str
    folder: Path

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        return cls(function, f"{function.__module__}:{function.__qualname__}", Path.cwd())

    @property
    def takes_storage(self) -> bool:
        return "storage" in inspect.signature(self.function).parameters

    def open(self, storage: Path, portal: BlockingPortal, stack: ExitStack) -> Saver:
        """Make a saver, and leave its teardown on the stack."""
        make = partial(self.function, storage=storage) if self.takes_storage else self.function
        saver: Saver = specs.open_saver(make, portal, stack)
        return saver


def load_factory(spec: str, folder: Path, built_in: BuiltInSavers) -> Factory:
    """Resolve a spec, with files and modules looked for in `folder` first."""
    if spec in built_in.factories:
        if spec.startswith("postgres") and not find_spec("langgraph.checkpoint.postgres"):
            raise pytest.UsageError(
                f"--osyra-saver {spec} needs osyra-langgraph's `postgres` extra"
            )
        return Factory.of(built_in.factories[spec])
    try:
        return Factory(specs.resolve(spec, folder), spec, folder)
    except Exception as error:
        hint = "" if ":" in spec else f", or one of {', '.join(built_in.factories)}"
        message = f"cannot load --osyra-saver {spec}: {type(error).__name__}: {error}{hint}"
        raise pytest.UsageError(redact(message)) from None
