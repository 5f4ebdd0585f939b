"""The checks of `langgraph-checkpoint-conformance`, where that is installed."""

import inspect
import traceback
from collections.abc import AsyncIterator, Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.problems import Corruption, NotRun
from osyra_conformance.trial import Trial

suite = Suite("upstream", capability="upstream suite", position=900)

_PACKAGE = "langgraph.checkpoint.conformance"
_EXPLANATION = {
    "impact": "The saver breaks a rule of LangGraph's own conformance suite.",
    "cause": "See the assertion, and this report's other findings.",
    "each_mode": False,
}


class _AsyncView:
    """The async methods that upstream calls, on top of whichever mode the saver has."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._driver = trial.drivers[-1]
        # AsyncSqliteSaver makes its tables on first use, unless that use is a deletion.
        self._driver.call("get_tuple", config(trial.thread()))

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for row in await self._call("list", *args, **kwargs):
            yield row

    async def aput(self, config: Any, *args: Any) -> Any:
        self._trial.own(config["configurable"]["thread_id"])
        return await self._call("put", config, *args)

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> Any:
        path = [task_path] if self._driver.takes_task_path else []
        return await self._call("put_writes", config, writes, task_id, *path)

    async def acopy_thread(self, source: str, target: str) -> Any:
        return await self._call("copy_thread", source, self._trial.own(target))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self._call(name.removeprefix("a"), *args, **kwargs)

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._driver.call(method, *args, **kwargs)


def _declare(test: Callable[[Any], Any]) -> None:
    def run(trial: Trial) -> None:
        _finish(test(_AsyncView(trial)))

    name = test.__name__.removeprefix("test_")
    title = (inspect.getdoc(test) or name).partition("\n")[0]
    suite.check(name=name, title=title, **_EXPLANATION)(run)


def _finish(coroutine: Any) -> None:
    """Nothing in it really waits. Without an event loop, sync savers see a plain thread."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    except AssertionError as error:
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
        raise Corruption("an upstream assertion failed", line, str(error)) from error
    raise NotRun("this upstream check needs an event loop of its own")


if find_spec(_PACKAGE):
    for capability in import_module(f"{_PACKAGE}.capabilities").Capability:
        module = import_module(f"{_PACKAGE}.spec.test_{capability.value}")
        for upstream_test in getattr(module, f"ALL_{capability.name}_TESTS"):
            _declare(upstream_test)
