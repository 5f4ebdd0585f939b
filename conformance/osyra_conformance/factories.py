"""From an `--osyra-saver` spec to an open saver."""

import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from anyio.from_thread import BlockingPortal
from langgraph.checkpoint.base import BaseCheckpointSaver

from osyra_conformance.builtin_savers import BuiltInSavers
from osyra_conformance.driver import Saver
from osyra_langgraph.fidelity.report import redact


@dataclass(frozen=True)
class Factory:
    function: Callable[..., Any]

    @property
    def takes_storage(self) -> bool:
        return "storage" in inspect.signature(self.function).parameters

    def open(self, storage: Path, portal: BlockingPortal, stack: ExitStack) -> Saver:
        """Make a saver, and leave its teardown on the stack."""
        make = partial(self.function, storage=storage) if self.takes_storage else self.function
        try:
            made = make()
        except RuntimeError as error:
            if "event loop" not in str(error):
                raise
            made = portal.call(make)  # Async savers often look for the loop when constructed.
        if inspect.isclass(self.function):
            _enter(made, portal, stack)
        while not isinstance(made, BaseCheckpointSaver):
            inner = _enter(made, portal, stack)
            if inner is made:
                raise TypeError(f"it gave a {type(made).__name__}, not a BaseCheckpointSaver")
            made = inner
        return made


def load_factory(spec: str, folder: Path, built_in: BuiltInSavers) -> Factory:
    """Resolve a spec, with files and modules looked for in `folder` first."""
    if spec in built_in.factories:
        return Factory(built_in.factories[spec])
    try:
        return Factory(_resolve(spec, folder, ", ".join(built_in.factories)))
    except Exception as error:
        message = f"cannot load --osyra-saver {spec}: {type(error).__name__}: {error}"
        raise pytest.UsageError(redact(message)) from None


def _resolve(spec: str, folder: Path, built_in_names: str) -> Callable[..., Any]:
    source, _, name = spec.rpartition(":")
    if not (source and name):
        raise ValueError(f"expected module:name, file.py:name, or one of {built_in_names}")
    if source.endswith(".py"):
        found = attrgetter(name)(_import_file((folder / source).resolve(strict=True)))
    else:
        sys.path.insert(0, str(folder))
        found = pkgutil.resolve_name(spec)
    if not callable(found):
        raise TypeError(f"{name} is a {type(found).__name__}; name a class or a function")
    function: Callable[..., Any] = found
    return function


@cache
def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while name in sys.modules:
        name += "_"
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec and module_spec.loader
    # Registered, so that the serializer can find its classes again.
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    sys.path.append(str(path.parent))
    module_spec.loader.exec_module(module)
    return module


def _enter(made: Any, portal: BlockingPortal, stack: ExitStack) -> Any:
    """Take one layer off what a factory returned, if it has one."""
    if inspect.isgenerator(made):
        return stack.enter_context(contextmanager(lambda: made)())
    if inspect.isasyncgen(made):
        return _enter(asynccontextmanager(lambda: made)(), portal, stack)
    if isinstance(made, AbstractContextManager):
        return stack.enter_context(made)
    if isinstance(made, AbstractAsyncContextManager):
        return stack.enter_context(portal.wrap_async_context_manager(made))
    if isinstance(made, Awaitable):
        return portal.call(lambda: made)
    return made
