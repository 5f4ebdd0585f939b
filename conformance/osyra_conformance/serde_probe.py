"""A serializer of our own inside the saver: the one way in that every saver is meant to have."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest import mock

from osyra_conformance.driver import Saver
from osyra_conformance.trial import Trial

MARK = "osyra-marked-value"
_SEALED = "+sealed"


class SerdeProbe:
    """Wraps the saver's serializer, and treats any value that contains `MARK` specially."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.given_to_constructor = False
        self.seals = False  # Store it, as a cipher would, in a form that only this object reads.
        self.dump_error: Exception | None = None
        self.load_error: Exception | None = None
        self.loads_fail_for_all = False
        self.dumped = 0
        self.errors_raised = 0

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = self.inner.dumps_typed(obj)
        if MARK not in repr(obj):
            return kind, data
        self.dumped += 1
        self._fail_with(self.dump_error)
        return (kind + _SEALED, data[::-1]) if self.seals else (kind, data)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        if kind.endswith(_SEALED):
            kind, payload = kind.removesuffix(_SEALED), bytes(payload)[::-1]
        obj = self.inner.loads_typed((kind, payload))
        if self.loads_fail_for_all or MARK in repr(obj):
            self._fail_with(self.load_error)
        return obj

    def __getattr__(self, name: str) -> Any:
        # Savers call other methods of the serializer that they expect, such as `dumps`.
        return getattr(object.__getattribute__(self, "inner"), name)

    def _fail_with(self, error: Exception | None) -> None:
        if error:
            self.errors_raised += 1
            raise error


@contextmanager
def serde_probe(trial: Trial) -> Iterator[SerdeProbe]:
    """Install a probe as a user would: through `serde=` if the class takes it, else by assignment.

    Use `trial.driver` only afterwards, since the factory may be called again.
    """
    probe, saver_class = SerdeProbe(trial.saver.serde), type(trial.saver)
    if "serde" in inspect.signature(saver_class.__init__).parameters:
        trial.restart()
        with mock.patch.object(saver_class, "__init__", _passing(probe, saver_class.__init__)):
            _ = trial.driver
    with ExitStack() as restore:
        outer, *wrapped = trial.driver.layers
        for saver in wrapped if probe.given_to_constructor else (outer, *wrapped):
            if _assignable(saver):
                restore.callback(setattr, saver, "serde", saver.serde)
                saver.serde = probe
        try:
            yield probe
        finally:
            probe.dump_error = probe.load_error = None
            trial.delete_threads()  # While sealed values can still be read.


def _passing(probe: SerdeProbe, constructor: Callable[..., None]) -> Callable[..., None]:
    @wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(constructor).bind(*args, **kwargs)
        bound.arguments["serde"] = probe
        probe.given_to_constructor = True
        constructor(*bound.args, **bound.kwargs)

    return construct


def _assignable(saver: Saver) -> bool:
    declared = inspect.getattr_static(saver, "serde")
    return not isinstance(declared, property) or declared.fset is not None
