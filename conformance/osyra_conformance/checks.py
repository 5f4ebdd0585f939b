"""How checks are declared and found. Each module in `suites/` defines one `suite`."""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

from osyra_conformance import suites
from osyra_langgraph.compat import Feature
from osyra_langgraph.fidelity.report import CheckResult, Status

CheckFunction = Callable[..., None]


@dataclass(frozen=True)
class Check:
    id: str
    function: CheckFunction  # Takes a Trial, then any pytest fixtures by name.
    title: str
    capability: str  # What it is graded under.
    impact: str  # What a failure does to an application.
    cause: str  # The likeliest reason for a failure.
    needs: Sequence[Feature] = ()
    each_mode: bool = True  # Run it through the sync methods, then through the async ones.
    quick: bool = True  # Part of the quick profile.
    advisory: bool = False  # It only gathers notes.
    patience: float = 1  # Multiplies the time that one call may take.
    option: str | None = None  # Collected only if this pytest option is set.

    @property
    def fixtures(self) -> list[str]:
        return list(inspect.signature(self.function, follow_wrapped=False).parameters)[1:]

    def result(self, status: Status, **details: Any) -> CheckResult:
        return CheckResult(self.id, self.title, self.capability, status, **details)


@dataclass
class Suite:
    name: str
    capability: str
    position: int  # Suites run, and are reported, in ascending position.
    checks: list[Check] = field(default_factory=list)

    def check(self, *, name: str = "", **fields: Any) -> Callable[[CheckFunction], CheckFunction]:
        """Declare a check, named after its function and titled by its docstring's first line.

        `fields` are those of `Check`, of which `impact` and `cause` are required.
        """

        def declare(function: CheckFunction) -> CheckFunction:
            title = (inspect.getdoc(function) or "").partition("\n")[0]
            described: dict[str, Any] = {"title": title, "capability": self.capability, **fields}
            check_id = f"{self.name}.{name or function.__name__}"
            self.checks.append(Check(check_id, function, **described))
            return function

        return declare


def suite_modules() -> list[ModuleType]:
    found = pkgutil.iter_modules(suites.__path__, f"{suites.__name__}.")
    modules = [import_module(module.name) for module in found]
    return sorted(modules, key=lambda module: module.suite.position)


def all_checks() -> list[Check]:
    return [check for module in suite_modules() for check in module.suite.checks]
