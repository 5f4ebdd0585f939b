"""From `module:name` or `file.py:name` to the object, and from a factory to an open saver."""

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
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal


def resolve(spec: str, folder: Path) -> Callable[..., Any]:
    """The class or function that `spec` names. Files and modules are sought in `folder` first."""
    source, _, name = spec.strip().rpartition(":")
    if not (source and name):
        raise ValueError("expected module:name or file.py:name")
    found: object
    if source.endswith(".py"):
        path = (folder / Path(source).expanduser()).resolve(strict=True)
        found = attrgetter(name)(_import_file(path))
    else:
        sys.path.insert(0, str(folder))
        found = pkgutil.resolve_name(f"{source}:{name}")
    if not callable(found):
        raise TypeError(f"{name} is a {type(found).__name__}; name a class or a function")
    return cast(Callable[..., Any], found)


class NamedFunction:
    """A function from a spec that, unlike one from a file, can be sent to another process."""

    def __init__(self, spec: str, folder: Path) -> None:
        self._arguments = spec, folder
        self._function = resolve(spec, folder)

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedFunction, self._arguments


def open_saver(make: Callable[[], Any], portal: "BlockingPortal", stack: ExitStack) -> Any:
    """Call a saver class or a factory of any kind, and leave its teardown on the stack."""
    from langgraph.checkpoint.base import BaseCheckpointSaver

    try:
        made = make()
    except RuntimeError as error:
        if "event loop" not in str(error):
            raise
        made = portal.call(make)  # Async savers often look for the loop when constructed.
    if inspect.isclass(getattr(make, "func", make)):
        _enter(made, portal, stack)
    while not isinstance(made, BaseCheckpointSaver):
        inner = _enter(made, portal, stack)
        if inner is made:
            raise TypeError(f"it gave a {type(made).__name__}, not a BaseCheckpointSaver")
        made = inner
    return made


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


def _enter(made: Any, portal: "BlockingPortal", stack: ExitStack) -> Any:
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
